// An LMDB file that is derived from other files and never changed. LMDB crashes on a damaged file,
// and its locks do not survive fork, so this one is hashed before use and read without locks.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "store/os/directory.h"

struct MDB_env;
struct MDB_txn;

namespace tdstore::core {

// Not thread-safe.
class SealedDatabase {
 public:
  using Visit = std::function<void(std::string_view key, std::string_view value)>;

  // `fill` passes each record to its argument. The file is built in `scratch_name`, which no one
  // else may be using, and renamed into place.
  static void build(const os::Directory& folder, const std::string& name,
                    const std::string& scratch_name, uint64_t seal,
                    const std::function<void(const Visit& put)>& fill);
  // None if the file is missing or damaged, or was built with another seal.
  static std::optional<SealedDatabase> open(const os::Directory& folder, const std::string& name,
                                            uint64_t seal);

  std::optional<std::string_view> get(std::string_view key) const;
  // In the order of the keys, from `first`.
  void for_each(std::string_view first, const Visit& visit) const;

 private:
  std::shared_ptr<MDB_env> environment_;
  std::shared_ptr<MDB_txn> transaction_;
  unsigned database_ = 0;
};

}  // namespace tdstore::core
