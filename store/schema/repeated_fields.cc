#include "store/schema/repeated_fields.h"

#include <algorithm>
#include <cstring>

#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/schema/jpeg_files.h"
#include "store/schema/match.h"

namespace tdstore::core {
namespace {

bool is_lone(const Field& field) {
  return field.shape.empty() &&
         (field.kind == Field::Kind::tensor || field.kind == Field::Kind::number ||
          field.kind == Field::Kind::values);
}

bool are_in_order(Fields fields) {
  for (size_t i = 1; i < fields.size(); ++i) {
    if (static_cast<size_t>(fields[i].parent) >= i) return false;
  }
  return true;
}

std::optional<int64_t> rows_of_fields(Fields fields, const format::Manifest& manifest) {
  for (size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].shape.empty() && fields[i].kind != Field::Kind::other &&
        (i == 0 || !is_excluded(field_key(fields, i), manifest)))
      return fields[i].shape[0];
  }
  return std::nullopt;
}

// The batch size of the nearest group above a field that has one.
Shape batch_size_above(Fields fields, size_t index, int64_t rows) {
  while (index > 0) {
    index = fields[index].parent;
    if (!fields[index].shape.empty())
      return {fields[index].shape.begin(), fields[index].shape.end()};
  }
  return {rows};
}

}  // namespace

RepeatedFields::RepeatedFields(Fields given, std::optional<int64_t> rows, Table* table,
                               const format::Manifest& manifest)
    : given_(given) {
  if (std::ranges::none_of(given, is_lone) || !are_in_order(given)) return;
  if (!rows) rows = rows_of_fields(given, manifest);
  if (!rows) return;
  fields_.assign(given.begin(), given.end());
  if (given[0].kind == Field::Kind::group && given[0].shape.empty())
    fields_[0].kind = Field::Kind::plain_group;
  for (size_t i = 1; i < given.size(); ++i) {
    if (!is_lone(given[i])) continue;
    const std::optional<int32_t> entry =
        table == nullptr ? std::nullopt : table->whole().find(field_key(given, i));
    repeat(fields_[i],
           entry ? format::with_rows(*rows, row_shape_in(given[i], *table->schema(), *entry))
                 : batch_size_above(given, i, *rows));
  }
}

void RepeatedFields::repeat(Field& field, Shape shape) {
  field.shape = shapes_.emplace_back(std::move(shape));
  const int64_t count = format::byte_size(DType::uint8, field.shape);
  const auto copies = [&](const void* one, int64_t bytes) {
    check_fits_memory(static_cast<double>(count), bytes);
    const int64_t total = count * bytes;
    std::byte* out = memory_.emplace_back(allocate_bytes(total)).get();
    if (total > 0) std::memcpy(out, one, bytes);
    for (int64_t done = bytes; done < total; done *= 2)
      std::memcpy(out + done, out, std::min(done, total - done));
    return out;
  };
  if (field.kind == Field::Kind::values) {
    field.data = copies(field.data, field.sizes[0]);
    field.sizes = reinterpret_cast<int64_t*>(copies(field.sizes, sizeof(int64_t)));
  } else {
    field.data = copies(field.data, dtype_size(field.dtype));
  }
}

}  // namespace tdstore::core
