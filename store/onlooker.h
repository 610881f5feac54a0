// Reading a store without being in anybody's way.
#pragma once

#include "store/ring/reading.h"
#include "store/tree/description.h"
#include "tdstore/core/store.h"

namespace tdstore::core {

// A read-only handle that does not take the handles lock, so the store can be resized, edited or
// replaced under it. Its files stay mapped, but the new store may share some of them by hard links.
// So to read:
//  1. Read through store().
//  2. Believe the result, or the error, only if is_in_place() afterwards. Nobody can write to the
//     new store before it has taken the old one's place.
//  3. Otherwise make a new onlooker, and start again.
//
// Not thread-safe.
class Onlooker {
 public:
  explicit Onlooker(const Path& path);

  const Store& store() const { return store_; }
  // False once the store has been replaced, moved or deleted.
  bool is_in_place() const;
  Description describe() const;
  std::vector<int64_t> hidden_among(IdRange ids) const;
  // The rows that have been updated, filled, hidden or shown since the last call. It gives nothing
  // if they are not known, as at the first call.
  std::optional<std::vector<int64_t>> take_changed_ids();

 private:
  Store store_;
  std::optional<Reading::Updates> seen_;
};

}  // namespace tdstore::core
