#include "store/schema/ids.h"

#include <algorithm>

#include "format/shape.h"

namespace tdstore::core {
namespace {

Shape without_ones(std::span<const int64_t> shape) {
  Shape sizes(shape.begin(), shape.end());
  std::erase(sizes, 1);
  return sizes;
}

// The first `row_dims` dimensions count rows, and each id must repeat across the others.
std::vector<int64_t> drop_repeats(GivenIds ids, size_t row_dims, std::string_view name,
                                  const std::function<Shape()>& batch_size_of_row) {
  const Shape inner = without_ones(ids.shape.subspan(std::min(row_dims, ids.shape.size())));
  if (inner.empty()) return {ids.values.begin(), ids.values.end()};
  const int64_t repeats = format::byte_size(DType::uint8, inner);
  bool fits = repeats > 0 && inner == without_ones(batch_size_of_row());
  std::vector<int64_t> rows;
  for (size_t first = 0; fits && first < ids.values.size(); first += repeats) {
    rows.push_back(ids.values[first]);
    fits = std::ranges::count(ids.values.subspan(first, repeats), rows.back()) == repeats;
  }
  if (!fits) {
    fail<ArgumentError>("{0} must have one dimension, not shape {1}; pass {0}.reshape(-1)", name,
                        shape_text(ids.shape));
  }
  return rows;
}

// Ids of shape [n, 1] may be a column, or slices of one step. Only the batch can tell which.
bool are_slices(std::span<const int64_t> leading, Fields batch, const Schema& schema) {
  if (!without_ones(leading.subspan(1)).empty()) return true;
  for (size_t i = 1; i < batch.size(); ++i) {
    if (const std::optional<int64_t> rank = leading_rank(batch, i, schema))
      return rank == std::ssize(leading);
  }
  return false;
}

Shape update_shape(std::span<const int64_t> ids, Fields batch, const Schema* schema) {
  if (ids.empty()) return {1};
  if (schema == nullptr || ids.size() <= schema->front().shape.size() + 1) return {ids[0]};
  const std::span<const int64_t> leading = ids.first(ids.size() - schema->front().shape.size());
  return are_slices(leading, batch, *schema) ? Shape(leading.begin(), leading.end())
                                             : Shape{ids[0]};
}

}  // namespace

Shape row_batch_size(const std::shared_ptr<const Schema>& schema) {
  return schema ? schema->front().shape : Shape();
}

std::vector<int64_t> one_id_per_row(GivenIds ids, std::string_view name,
                                    const std::function<Shape()>& batch_size_of_row) {
  return drop_repeats(ids, 1, name, batch_size_of_row);
}

FlatUpdate::FlatUpdate(GivenIds ids, Fields batch, const std::shared_ptr<const Schema>& schema)
    : shape_(update_shape(ids.shape, batch, schema.get())),
      ids_(drop_repeats(ids, shape_.size(), "ids", [&] { return row_batch_size(schema); })),
      batch_(batch, shape_, "the ids' shape") {}

void check_priority_shape(std::span<const int64_t> ids, std::span<const int64_t> priority) {
  std::span<const int64_t> leading = priority;
  while (!leading.empty() && leading.back() == 1) leading = leading.first(leading.size() - 1);
  if (format::starts_with(ids, leading)) return;
  fail<ArgumentError>(
      "priority has shape {}, and the ids {}; give one for each id, or reduce them first",
      shape_text(priority), shape_text(ids));
}

}  // namespace tdstore::core
