#include "store/schema/trial.h"

#include <algorithm>

#include "format/limits.h"
#include "format/schema.h"
#include "format/shape.h"
#include "store/schema/declarations.h"
#include "store/schema/episode_rule.h"
#include "store/schema/jpeg_files.h"
#include "store/schema/key_edits.h"

namespace tdstore::core {
namespace {

// Empty lists look like floats, which would then round integers.
bool is_only_empty_lists(const Field& field) {
  const int64_t count = format::byte_size(DType::uint8, field.shape);
  if (!field.is_literal) return field.kind == Field::Kind::number && count == 0;
  for (int64_t i = 0; i < count; ++i) {
    if (std::ranges::count(std::span(field.sizes + i * field.rank, field.rank), 0) == 0)
      return false;
  }
  return true;
}

// A declared key whose rows are scalars, as under a ragged subtree, stays dense.
void infer_kind(const Field& field, const Key& key, const Shape& batch_size,
                const Encodings& encodings, Entry& entry) {
  if (field.kind == Field::Kind::values && declared_jpeg_quality(key, encodings)) {
    infer_from_jpeg_files(field, key, entry);
  } else if (field.kind == Field::Kind::values) {
    if (std::ranges::count(encodings.ragged, key) > 0)
      fail<SchemaError>(
          "{} is declared ragged, so each of its rows must be a tensor or a box of numbers",
          quote_key(key));
    entry.kind = Entry::Kind::value;
    entry.rank = 1;
  } else if ((field.needs_no_declaration || is_declared_ragged(key, encodings)) &&
             (field.kind == Field::Kind::ragged || entry.shape.size() > batch_size.size())) {
    entry.kind = Entry::Kind::ragged;
    entry.rank = field.rank;
    if (field.kind != Field::Kind::ragged) {
      entry.rank = static_cast<int32_t>(entry.shape.size() - batch_size.size());
      entry.shape.resize(batch_size.size());
    }
  }
  apply_encodings(key, encodings, batch_size.size(), entry);
}

Schema infer_schema(Fields fields, Form form, const format::Manifest& manifest) {
  Schema schema;
  std::vector<int32_t> entry_of(fields.size(), kNotStored);
  std::map<Key, DType> declared = manifest.dtypes;
  for (size_t i = 0; i < fields.size(); ++i) {
    check_order(fields, i);
    const Field& field = fields[i];
    const Key key = field_key(fields, i);
    if (key.names.size() > format::kMaxDepth)
      fail<SchemaError>("{:.200} nests deeper than the limit of {}", quote_key(key),
                        format::kMaxDepth);
    if (i > 0 && is_excluded(key, manifest)) continue;
    if (field.kind == Field::Kind::other) fail_other(field, key);
    Entry entry{.name = i == 0 ? "" : std::string(field.name),
                .parent = i == 0 ? 0 : entry_of[field.parent],
                .is_group = is_group(field)};
    // A nested TensorDict without a batch size takes its parent's, as a plain mapping does.
    if (field.kind == Field::Kind::plain_group ||
        (i > 0 && entry.is_group && field.shape.empty())) {
      if (i > 0) entry.shape = schema[entry.parent].shape;
    } else {
      const std::span<const int64_t> shape = row_shape(fields, i, form);
      entry.shape.assign(shape.begin(), shape.end());
    }
    if (!entry.is_group) {
      entry.dtype =
          (field.kind == Field::Kind::number || field.is_literal) && field.dtype == DType::float64
              ? DType::float32
              : field.dtype;
      if (const auto choice = declared.extract(key)) entry.dtype = choice.mapped();
      infer_kind(field, key, schema[entry.parent].shape, manifest.encodings, entry);
      apply_scratch(key, manifest, entry);
      if (entry.kind == Entry::Kind::ragged && !manifest.dtypes.contains(key) &&
          is_only_empty_lists(field))
        fail<SchemaError>(
            "{} has no elements to tell its dtype by; write it as a tensor, or name it in dtypes=",
            quote_key(key));
    }
    entry_of[i] = static_cast<int32_t>(schema.size());
    schema.push_back(std::move(entry));
  }
  if (!declared.empty())
    fail<SchemaError>("dtypes= names {}, which is not a tensor of this row",
                      quote_key(declared.begin()->first));

  format::check_schema(schema);
  return schema;
}

}  // namespace

bool is_untyped_empty_batch(Fields fields, Form form, const format::Manifest& manifest) {
  bool has_empty_list = false;
  for (size_t i = 0; form == Form::batch && i < fields.size(); ++i) {
    check_order(fields, i);
    const Field& field = fields[i];
    const Key key = field_key(fields, i);
    if (is_group(field) || is_excluded(key, manifest)) continue;
    if (field.shape.empty() || field.shape[0] != 0) return false;
    const bool is_declared =
        manifest.dtypes.contains(key) && !is_declared_ragged(key, manifest.encodings);
    has_empty_list |= (field.kind == Field::Kind::number || field.is_literal) && !is_declared;
  }
  return has_empty_list;
}

Trial::Trial(Fields fields, Form form, const format::Manifest& manifest, Coverage coverage) {
  const Schema schema = infer_schema(fields, form, manifest);
  if (coverage == Coverage::all_keys) {
    check_encodings_apply(schema, manifest.encodings);
    check_scratch_applies(schema, manifest);
  }
  table_ = std::make_unique<Table>(ColumnHome(), schema, std::vector<Bytes>(schema.size()));
  rows = match(fields, form, Coverage::all_keys, whole(), manifest);
  const EpisodeRule must_apply(whole(), manifest);
}

}  // namespace tdstore::core
