#include "store/rows/stream_batch.h"

#include <algorithm>

#include "format/shape.h"
#include "store/rows/reshuffle.h"

namespace tdstore::core {
namespace {

// [envs] or [envs, T]. The schema tells which, or else the batch size, or else the mask.
Shape leading_shape(Fields fields, const Field* valid, const WholeTable* table) {
  std::vector<std::optional<int32_t>> entry_of(fields.size(), 0);
  for (size_t i = 1; i < fields.size(); ++i) {
    const Field& field = fields[i];
    const std::optional<int32_t> parent = entry_of.at(field.parent);
    entry_of[i] = table != nullptr && parent ? table->find(*parent, field.name) : std::nullopt;
    if (field.kind < Field::Kind::tensor || field.kind == Field::Kind::other) continue;
    if (table != nullptr && !entry_of[i]) continue;
    int64_t rank = 1;
    if (table != nullptr) {
      const Entry& entry = (*table->schema)[*entry_of[i]];
      rank = std::ssize(field.shape) - std::ssize(entry.shape) -
             (field.kind <= Field::Kind::number ? entry.rank : 0);
    } else if (fields[0].kind == Field::Kind::group) {
      rank = std::ssize(fields[0].shape);
    } else if (valid != nullptr) {
      rank = std::ssize(valid->shape);
    }
    rank = std::min({std::max<int64_t>(rank, 1), int64_t{2}, std::ssize(field.shape)});
    if (rank > 0) return {field.shape.begin(), field.shape.begin() + rank};
  }
  if (fields.empty() || fields[0].shape.empty())
    fail<SchemaError>("extend_streams() needs a batch of size [envs] or [envs, steps]");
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
    : fields_(given.begin(), given.end()) {
  const Shape leading = leading_shape(given, valid, table);
  const int64_t envs = leading[0];
  const int64_t steps = leading.size() > 1 ? leading[1] : 1;
  const int64_t count = envs * steps;
  for (Field& field : fields_) {
    if (leading.size() == 1 || field.shape.empty()) continue;
    if (!format::starts_with(field.shape, leading)) {
      if (field.kind == Field::Kind::group) continue;
      fail<SchemaError>("key {} has shape {}, which does not begin with the batch's {}",
                        quote(field.name), shape_text(field.shape), shape_text(leading));
    }
    field.shape = shapes_.emplace_back(format::with_rows(count, field.shape.subspan(2)));
  }
  // A batch size of [envs] over tensors of [envs, T].
  for (Field& field : fields_) {
    if (leading.size() > 1 && field.kind == Field::Kind::group && field.shape.size() == 1)
      field.shape = shapes_.emplace_back(Shape{count});
  }

  const std::vector<int64_t>& streams = given_options.stream;
  const std::vector<double>& priorities = given_options.priority;
  if (!streams.empty() && std::ssize(streams) != envs)
    fail<ArgumentError>("stream has {} values for {} environments", streams.size(), envs);
  if (priorities.size() > 1 && std::ssize(priorities) != count)
    fail<ArgumentError>("priority has {} values for {} steps", priorities.size(), count);
  if (valid != nullptr) kept_ = valid_rows(*valid, leading, count);
  if (priorities.size() == 1) options.priority = priorities;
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
