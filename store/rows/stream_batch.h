// A batch of [envs] or [envs, T] steps, as plain rows.
#pragma once

#include <vector>

#include "store/schema/flat_fields.h"
#include "store/schema/match.h"

namespace tdstore::core {

// Each environment's steps stay together, which needs no copy unless some are left out.
class StreamBatch {
 public:
  // `table` is null before the first write. `valid` may be null. It borrows `given`.
  StreamBatch(Fields given, const Field* valid, const WriteOptions& options,
              const WholeTable* table);

  Fields fields() const { return rows_.fields(); }
  // Drops the steps that are not valid from rows that were matched from fields().
  void keep_valid(Rows& rows, const WholeTable& table) const;

  WriteOptions options;  // for the rows that are kept

 private:
  Shape leading_;
  FlatFields rows_;
  std::optional<std::vector<int64_t>> kept_;
};

}  // namespace tdstore::core
