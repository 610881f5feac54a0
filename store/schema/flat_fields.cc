#include "store/schema/flat_fields.h"

#include "format/shape.h"
#include "store/schema/jpeg_files.h"

namespace tdstore::core {
namespace {

std::optional<int32_t> entry_of_field(Fields fields, size_t index, const Schema& schema) {
  if (index == 0) return 0;
  const Field& field = fields[index];
  if (static_cast<size_t>(field.parent) >= index) return std::nullopt;
  const std::optional<int32_t> parent = entry_of_field(fields, field.parent, schema);
  if (!parent) return std::nullopt;
  for (int32_t at = *parent + 1; at < std::ssize(schema); ++at) {
    if (schema[at].parent == *parent && schema[at].name == field.name) return at;
  }
  return std::nullopt;
}

}  // namespace

std::optional<int64_t> leading_rank(Fields fields, size_t index, const Schema& schema) {
  const Field& field = fields[index];
  if (field.kind < Field::Kind::tensor || field.kind == Field::Kind::other) return std::nullopt;
  const std::optional<int32_t> at = entry_of_field(fields, index, schema);
  if (!at) return std::nullopt;
  // A dense tensor that is written to a ragged key also has the dimensions of the pieces.
  return std::ssize(field.shape) - std::ssize(row_shape_in(field, schema, *at)) -
         (field.kind <= Field::Kind::number ? schema[*at].rank : 0);
}

FlatFields::FlatFields(Fields given, std::span<const int64_t> leading, std::string_view source)
    : fields_(given.begin(), given.end()) {
  if (leading.size() < 2) return;
  const int64_t rows = format::byte_size(DType::uint8, leading);
  for (Field& field : fields_) {
    if (field.shape.empty()) continue;
    if (format::starts_with(field.shape, leading)) {
      field.shape =
          shapes_.emplace_back(format::with_rows(rows, field.shape.subspan(leading.size())));
    } else if (field.kind != Field::Kind::group) {
      // Not an error yet, since the store may exclude this key.
      field.kind = Field::Kind::other;
      field.what = faults_.emplace_back(fmt::format(
          "of shape {}, which does not begin with {}, {}; give it those dimensions first",
          shape_text(field.shape), source, shape_text(leading)));
    } else if (field.shape.size() < leading.size()) {
      // A batch size of [envs] over tensors of [envs, steps].
      field.shape = shapes_.emplace_back(Shape{rows});
    }
  }
}

}  // namespace tdstore::core
