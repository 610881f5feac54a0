#include "store/schema/fields.h"

#include <algorithm>

#include "format/text.h"

namespace tdstore::core {

void check_order(Fields fields, size_t i) {
  const auto parent = static_cast<size_t>(fields[i].parent);
  if ((i > 0 && parent >= i) || !is_group(fields[i == 0 ? 0 : parent]))
    fail<ArgumentError>("field {} does not follow a group that is its parent", i);
}

bool is_excluded(const Key& key, const format::Manifest& manifest) {
  return std::ranges::any_of(manifest.exclude,
                             [&](const Key& excluded) { return excluded.contains(key); });
}

Key field_key(Fields fields, size_t index) {
  Key key;
  for (; index != 0; index = fields[index].parent) key.names.emplace_back(fields[index].name);
  std::ranges::reverse(key.names);
  return key;
}

// A description that has a semicolon goes on with advice of its own.
void fail_other(const Field& field, const Key& key) {
  if (field.what.find("; ") != std::string_view::npos)
    fail<SchemaError>("{} is {}", quote_key(key), field.what);
  fail<SchemaError>(
      "{} is {}, and a store holds only tensors, text, bytes and JSON values; convert it, or "
      "create the store with exclude=",
      quote_key(key), field.what);
}

std::span<const int64_t> row_shape(Fields fields, size_t index, Form form) {
  const std::span<const int64_t> shape = fields[index].shape;
  if (form == Form::row) return shape;
  if (shape.empty()) {
    fail<SchemaError>(
        "{} has no leading dimension of rows; give it an item for each row, or write a single row "
        "with add()",
        quote_key(field_key(fields, index)));
  }
  return shape.subspan(1);
}

}  // namespace tdstore::core
