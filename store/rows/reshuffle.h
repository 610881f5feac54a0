// Moving rows about in batches whose columns may vary in size.
#pragma once

#include <map>

#include "store/schema/match.h"

namespace tdstore::core {

// Each item is a batch of one row with the same schema, and takes the place of the row at its
// index. A ragged or value column may be unset in `batch` if every row is replaced.
void replace_rows(Batch& batch, const std::map<int64_t, Batch>& items);

// The schema of a batch whose rows each hold rows of `schema`, in this shape.
std::shared_ptr<const Schema> with_leading_shape(Schema schema, std::span<const int64_t> shape);

// Keeps the rows at these indices, which ascend.
void keep_rows(Rows& rows, const WholeTable& table, std::span<const int64_t> kept);

}  // namespace tdstore::core
