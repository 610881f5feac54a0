#include "store/rows/stream_batch.h"

#include <algorithm>

#include "format/shape.h"
#include "store/rows/reshuffle.h"

namespace tdstore::core {
namespace {

// [envs] or [envs, T]. The schema tells which, or else the batch size, or else the mask.
Shape leading_shape(Fields fields, const Field* valid, const WholeTable* table) {
  for (size_t i = 1; i < fields.size(); ++i) {
    const Field& field = fields[i];
    if (field.kind < Field::Kind::tensor || field.kind == Field::Kind::other) continue;
    int64_t rank = 1;
    if (table != nullptr) {
      const std::optional<int64_t> stored = leading_rank(fields, i, *table->schema);
      if (!stored) continue;
      rank = *stored;
    } else if (fields[0].kind == Field::Kind::group) {
      rank = std::ssize(fields[0].shape);
    } else if (valid != nullptr) {
      rank = std::ssize(valid->shape);
    }
    rank = std::min({std::max<int64_t>(rank, 1), int64_t{2}, std::ssize(field.shape)});
    if (rank > 0) return {field.shape.begin(), field.shape.begin() + rank};
  }
  if (fields.empty() || fields[0].shape.empty()) {
    // match() says better what is wrong with such a key.
    if (std::ranges::count(fields, Field::Kind::other, &Field::kind) > 0) return {1};
    fail<SchemaError>("extend_streams() needs a batch of size [envs] or [envs, steps]");
  }
  return {fields[0].shape.begin(),
          fields[0].shape.begin() + std::min<size_t>(fields[0].shape.size(), 2)};
}

std::vector<int64_t> valid_rows(const Field& valid, const Shape& leading, int64_t count) {
  if (valid.dtype != DType::boolean || !format::starts_with(valid.shape, leading) ||
      format::byte_size(valid.dtype, valid.shape) != count) {
    fail<ArgumentError>("valid must be bool of shape {}, not {} of shape {}", shape_text(leading),
                        dtype_name(valid.dtype), shape_text(valid.shape));
  }
  std::vector<int64_t> rows;
  for (int64_t row = 0; row < count; ++row) {
    if (static_cast<const uint8_t*>(valid.data)[row] != 0) rows.push_back(row);
  }
  return rows;
}

}  // namespace

StreamBatch::StreamBatch(Fields given, const Field* valid, const WriteOptions& given_options,
                         const WholeTable* table)
    : leading_(leading_shape(given, valid, table)), rows_(given, leading_, "the batch's shape") {
  const int64_t envs = leading_[0];
  const int64_t steps = leading_.size() > 1 ? leading_[1] : 1;
  const int64_t count = envs * steps;
  const std::vector<int64_t>& streams = given_options.stream;
  const std::vector<double>& priorities = given_options.priority;
  if (!streams.empty() && std::ssize(streams) != envs)
    fail<ArgumentError>("stream has {} values for {} environments", streams.size(), envs);
  if (priorities.size() > 1 && std::ssize(priorities) != count)
    fail<ArgumentError>("priority has {} values for {} steps", priorities.size(), count);
  if (valid != nullptr) kept_ = valid_rows(*valid, leading_, count);
  if (priorities.size() == 1) options.priority = priorities;
  options.stream.reserve(count);
  for (int64_t i = 0; i < (kept_ ? std::ssize(*kept_) : count); ++i) {
    const int64_t row = kept_ ? (*kept_)[i] : i;
    options.stream.push_back(streams.empty() ? row / steps : streams[row / steps]);
    if (priorities.size() > 1) options.priority.push_back(priorities[row]);
  }
}

void StreamBatch::keep_valid(Rows& rows, const WholeTable& table) const {
  if (kept_ && std::ssize(*kept_) < rows.count) keep_rows(rows, table, *kept_);
}

}  // namespace tdstore::core
