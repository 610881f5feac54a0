// The shapes in which callers may give ids and positions. Every front applies these rules.
//
// A row may have a batch size of its own, such as [agents]. A sampler repeats the row's id across
// it, so the "index" of a batch is [rows, agents], and that of slices is [slices, steps, agents].
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "store/schema/flat_fields.h"

namespace tdstore::core {

struct GivenIds {
  std::span<const int64_t> values;  // in C order
  std::span<const int64_t> shape;
};

// Empty if there is no schema yet.
Shape row_batch_size(const std::shared_ptr<const Schema>& schema);

// For a read. It takes one id, a list, a column, or the "index" of a batch of rows, and throws
// ArgumentError for any other shape. It calls `batch_size_of_row` only if the shape needs that.
std::vector<int64_t> one_id_per_row(GivenIds ids, std::string_view name,
                                    const std::function<Shape()>& batch_size_of_row);

// An update as plain rows. It also takes the "index" of slices, with a batch of that shape.
class FlatUpdate {
 public:
  // Borrows the data of `batch`. Throws ArgumentError.
  FlatUpdate(GivenIds ids, Fields batch, const std::shared_ptr<const Schema>& schema);

  // The dimensions that count rows, which is the shape of the update's result.
  const Shape& shape() const { return shape_; }
  std::span<const int64_t> ids() const { return ids_; }
  Fields fields() const { return batch_.fields(); }

 private:
  Shape shape_;
  std::vector<int64_t> ids_;
  FlatFields batch_;
};

// Each priority goes to all the ids under it, so its shape must lead theirs, trailing ones aside.
// Throws ArgumentError.
void check_priority_shape(std::span<const int64_t> ids, std::span<const int64_t> priority);

}  // namespace tdstore::core
