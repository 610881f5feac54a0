// The key catalogue in LMDB, through which a wide store opens without parsing its whole schema.
#pragma once

#include "store/schema/sealed_database.h"
#include "tdstore/core/batch.h"

namespace tdstore::core {

// Not thread-safe.
class KeyIndex {
 public:
  explicit KeyIndex(SealedDatabase database) : database_(std::move(database)) {}

  // Null if the file is missing, damaged or from another schema.
  static std::unique_ptr<KeyIndex> open(const os::Directory& folder, uint64_t schema_id);
  // Builds in `scratch_name`, which no one else may be using, and renames it into place.
  static void build(const os::Directory& folder, const std::string& scratch_name,
                    const Schema& schema, uint64_t schema_id);

  std::optional<int32_t> find(int32_t parent, std::string_view name) const;
  // Empty past the last one.
  std::optional<Entry> entry(int32_t index) const;

 private:
  SealedDatabase database_;
};

}  // namespace tdstore::core
