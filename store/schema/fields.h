// Finding one's way in the fields that a caller gives to a write.
#pragma once

#include "format/manifest.h"

namespace tdstore::core {

enum class Form : uint8_t {
  row,    // no leading dimension
  batch,  // one leading dimension of rows
};

inline constexpr int32_t kNotStored = -1;  // in place of the index of a field's entry

inline bool is_group(const Field& field) {
  return field.kind == Field::Kind::group || field.kind == Field::Kind::plain_group;
}

// Throws ArgumentError unless the field follows a group that is its parent.
void check_order(Fields fields, size_t i);
Key field_key(Fields fields, size_t index);
// Without the leading dimension of a batch. Throws SchemaError if a batch's field has none.
std::span<const int64_t> row_shape(Fields fields, size_t index, Form form);

bool is_excluded(const Key& key, const format::Manifest& manifest);
// Throws SchemaError for a field that no store can hold.
[[noreturn]] void fail_other(const Field& field, const Key& key);

}  // namespace tdstore::core
