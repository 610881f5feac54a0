#include "store/schema/match.h"

#include <algorithm>
#include <cstring>

#include "format/limits.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/copy_short.h"
#include "store/os/waiting.h"
#include "store/schema/cast.h"
#include "store/schema/jpeg_files.h"
#include "tdstore/consumer_options.h"
#include "tdstore/sampling.h"

namespace tdstore::core {
namespace {

using Kind = Field::Kind;

constexpr int64_t kLongCast = 1 << 16;

bool is_named_like_a_samplers_key(const Field& field) {
  if (field.parent != 0 || field.kind != Kind::tensor) return false;
  const SamplerOptions names;
  switch (field.dtype) {
    case DType::int64: return field.name == names.index_key || field.name == names.steps_key;
    case DType::float32: return field.name == names.weight_key || field.name == names.gamma_key;
    case DType::boolean: return field.name == names.mask_key;
    default: return false;
  }
}

// "mask" and "gamma" are also names that users give their own keys. A sampler's mask comes with an
// index that is -1 just where it is false, and its gamma comes with a number of steps.
bool came_from_a_sampler(Fields fields, const Field& field) {
  const SamplerOptions names;
  const auto beside = [&](const std::optional<std::string>& name) {
    const auto found = std::ranges::find_if(fields.subspan(1), [&](const Field& other) {
      return other.name == name && is_named_like_a_samplers_key(other) &&
             std::ranges::equal(other.shape, field.shape);
    });
    return found == fields.end() ? nullptr : &*found;
  };
  if (field.name == names.gamma_key) return beside(names.steps_key) != nullptr;
  if (field.name != names.mask_key) return true;
  const Field* index = beside(names.index_key);
  if (index == nullptr) return false;
  const int64_t count = format::byte_size(DType::uint8, field.shape);
  for (int64_t i = 0; i < count; ++i) {
    int64_t id = 0;
    std::memcpy(&id, static_cast<const int64_t*>(index->data) + i, sizeof(id));
    if ((id >= 0) != (static_cast<const uint8_t*>(field.data)[i] != 0)) return false;
  }
  return true;
}

// A consumer's count of deliveries comes with an index.
bool came_from_a_consumer(Fields fields, const Field& field) {
  const ConsumerOptions names;
  const auto is_named = [&](const Field& other, const std::optional<std::string>& name) {
    return other.parent == 0 && other.kind == Kind::tensor && other.dtype == DType::int64 &&
           other.name == name && std::ranges::equal(other.shape, field.shape);
  };
  return is_named(field, names.deliveries_key) &&
         std::ranges::any_of(fields,
                             [&](const Field& other) { return is_named(other, names.index_key); });
}

// The keys of an environment's info come and go, so no set of columns fits them.
std::string advice_for_info(Key key) {
  const auto info = std::find_if(key.names.begin(), key.names.end() - 1, [](const auto& name) {
    return name.find("info") != std::string::npos;
  });
  if (info == key.names.end() - 1) return "";
  key.names.erase(info + 1, key.names.end());
  return fmt::format(
      ". If {} has keys that come and go, store it as one value: wrap it in NonTensorData in a new "
      "store's first write",
      quote_key(key));
}

// For a field that is not in the store. Throws SchemaError unless it may be left out.
void leave_out(Fields fields, size_t index, size_t batch_rank, Coverage coverage,
               const format::Manifest& manifest, Rows& rows) {
  const Field& field = fields[index];
  const bool may_be_added = is_named_like_a_samplers_key(field) && field.shape.size() == batch_rank;
  if ((may_be_added && came_from_a_sampler(fields, field)) || came_from_a_consumer(fields, field))
    return;
  const Key key = field_key(fields, index);
  if (is_excluded(key, manifest)) return;
  if (!may_be_added && coverage == Coverage::late_keys) {
    fail<SchemaError>(
        "{} is not among them; one fill gives only the keys of one add_late_keys() call",
        quote_key(key));
  }
  if (!may_be_added) {
    fail<SchemaError>("{} is not in the store; leave it out, or add it with add_key(){}",
                      quote_key(key), advice_for_info(key));
  }
  rows.warnings.push_back(
      fmt::format("{} is not in the store, and was taken for a sampler's key and not written; "
                  "leave it out, or add it with add_key() if it is your own",
                  quote_key(key)));
}

const std::byte* cast_column(Fields fields, size_t index, int64_t count, DType to, Rows& rows) {
  const Field& field = fields[index];
  const auto refuse = [&](std::string_view what) {
    const Key key = field_key(fields, index);
    fail<SchemaError>(
        "{} is stored as {}, which cannot hold {}; cast it yourself, or declare the column's dtype "
        "when you create the store, with dtypes=",
        quote_key(key), dtype_name(to), what);
  };
  if (!can_cast(field.dtype, to)) refuse(fmt::format("{} values", dtype_name(field.dtype)));

  if (count >= kLongCast) os::before_long_work();
  std::byte* out = rows.casts.emplace_back(allocate_bytes(count * dtype_size(to))).get();
  if (const std::optional<std::string> value = cast(field.dtype, field.data, to, out, count))
    refuse(*value);
  if (rounds_an_integer(field.dtype, field.data, to, count)) {
    rows.warnings.push_back(
        fmt::format("{} is stored as {}, which rounds integers that were written to it; declare "
                    "the column's dtype with dtypes=, or cast them yourself",
                    quote_key(field_key(fields, index)), dtype_name(to)));
  }
  return out;
}

void check_kind(Fields fields, size_t index, const Entry& entry) {
  const Field& field = fields[index];
  if (field.kind == Kind::other) fail_other(field, field_key(fields, index));
  if ((field.kind == Kind::values) != (entry.kind == Entry::Kind::value)) {
    fail<SchemaError>("{} is stored as {}, so it must be written as that",
                      quote_key(field_key(fields, index)),
                      field.kind == Kind::values ? "a tensor" : "non-tensor values");
  }
  if (field.kind == Kind::ragged && !entry.is_variable()) {
    fail<SchemaError>(
        "{} has rows of differing sizes; name it in ragged= when you create the store",
        quote_key(field_key(fields, index)));
  }
}

// Copies the sizes of a ragged or value field, and returns how many elements they make. A dense
// tensor's pieces all have `dense_sizes`.
int64_t match_sizes(Fields fields, size_t index, const Entry& entry,
                    std::span<const int64_t> dense_sizes, const int64_t*& out, Rows& rows) {
  const Field& field = fields[index];
  const bool is_dense = field.kind != Kind::ragged && field.kind != Kind::values;
  const format::Coding coding(entry);
  const int64_t rank = is_dense ? std::ssize(dense_sizes) : field.rank;
  const int64_t count =
      format::byte_size(DType::uint8, field.shape.first(field.shape.size() - dense_sizes.size()));
  if (rank != entry.rank && count > 0)
    fail<SchemaError>("{} has rows of {} dimensions, but the store's have {}",
                      quote_key(field_key(fields, index)), rank, entry.rank);
  check_fits_memory(static_cast<double>(count), 8 * rank);
  auto* sizes =
      reinterpret_cast<int64_t*>(rows.casts.emplace_back(allocate_bytes(count * rank * 8)).get());
  out = sizes;
  int64_t bytes = 0;
  for (int64_t i = 0; i < count; ++i, sizes += rank) {
    std::copy_n(is_dense ? dense_sizes.data() : field.sizes + i * rank, rank, sizes);
    const std::optional<int64_t> piece = coding.piece_bytes(sizes);
    if (!piece) {
      fail<SchemaError>("{} has a row of shape {}, which is past the limit of {} bytes",
                        quote_key(field_key(fields, index)),
                        shape_text({sizes, static_cast<size_t>(rank)}),
                        format::kMaxEncodedRowBytes);
    }
    try {
      if (field.kind == Kind::values)
        format::check_value(
            {static_cast<const char*>(field.data) + bytes, static_cast<size_t>(*piece)});
    } catch (const format::Malformed& error) {
      fail<SchemaError>("value {} of {} cannot be stored: {}", i,
                        quote_key(field_key(fields, index)), error.what());
    }
    bytes += *piece;
  }
  return bytes / coding.unit_bytes;
}

void match_leaf(Fields fields, size_t index, Form form, const Entry& entry, size_t leaf,
                Rows& rows) {
  const Field& field = fields[index];
  const std::byte*& column = rows.columns[leaf];
  const bool has_files = entry.jpeg && field.kind == Kind::values;
  if (!has_files && (field.kind > Kind::number || entry.is_variable()))
    check_kind(fields, index, entry);
  if (column != nullptr)
    fail<SchemaError>("{} is given twice", quote_key(field_key(fields, index)));
  std::span<const int64_t> shape = row_shape(fields, index, form);
  std::span<const int64_t> piece_shape;
  if (entry.is_variable() && field.kind <= Kind::number && shape.size() > entry.shape.size()) {
    piece_shape = shape.subspan(entry.shape.size());
    shape = shape.first(entry.shape.size());
  }
  if (rows.count < 0) rows.count = field.shape[0];
  static constexpr std::byte kNoElements{};
  // An empty list has no dtype or shape to speak of, so it fits any key in a batch of no rows.
  if (rows.count == 0 && field.kind == Kind::number && field.shape[0] == 0) {
    column = &kNoElements;
    return;
  }
  if (has_files) {
    rows.stored.resize(rows.columns.size());
    rows.stored[leaf] = match_jpeg_files(fields, index, form, entry, rows);
    column = &kNoElements;
    return;
  }
  if (!std::ranges::equal(shape, entry.shape) ||
      (form == Form::batch && field.shape[0] != rows.count)) {
    const Shape expected =
        form == Form::row ? entry.shape : format::with_rows(rows.count, entry.shape);
    fail<SchemaError>(
        "{} has shape {}, but the store needs {} for {}{}", quote_key(field_key(fields, index)),
        shape_text(field.shape), shape_text(expected),
        form == Form::row ? "one row; extend() takes several" : fmt::format("{} rows", rows.count),
        entry.jpeg && shape.size() == 1 ? ". Give a JPEG file as bytes, not as an array" : "");
  }
  column = static_cast<const std::byte*>(field.data);
  if (entry.is_variable()) {
    // An empty list has no dtype to speak of.
    const int64_t count = match_sizes(fields, index, entry, piece_shape, rows.sizes[leaf], rows);
    if (count > 0 && field.dtype != entry.dtype)
      column = cast_column(fields, index, count, entry.dtype, rows);
  } else if (field.dtype != entry.dtype) {
    column =
        cast_column(fields, index, format::byte_size(DType::uint8, field.shape), entry.dtype, rows);
  }
  if (column == nullptr) column = &kNoElements;
}

// The usual write gives the schema's dense keys in its order, with its dtypes, and needs none of
// the rules. False for any other.
template <Form kForm>
[[gnu::noinline]] bool match_exactly(Fields fields, const Schema& schema, Rows& rows) {
  if (fields.size() != schema.size()) return false;
  constexpr size_t kLeading = kForm == Form::batch ? 1 : 0;
  const std::byte** column = rows.columns.data();
  int64_t count = rows.count;
  const Entry* entry = schema.data() + 1;
  for (const Field& field : fields.subspan(1)) {
    const Entry& stored = *entry++;
    if (field.parent != stored.parent || field.name.size() != stored.name.size() ||
        !is_equal_short(field.name.data(), stored.name.data(), field.name.size()))
      return false;
    if (stored.is_group) [[unlikely]] {
      if (is_group(field)) continue;
      return false;
    }
    if ((field.kind != Kind::tensor && field.kind != Kind::number) || field.dtype != stored.dtype ||
        stored.is_variable() || field.data == nullptr ||
        field.shape.size() != stored.shape.size() + kLeading)
      return false;
    if constexpr (kForm == Form::batch) {
      if (count < 0) count = field.shape[0];
      if (field.shape[0] != count) return false;
    }
    const int64_t* given = field.shape.data() + kLeading;
    for (const int64_t size : stored.shape) {
      if (*given++ != size) return false;
    }
    *column++ = static_cast<const std::byte*>(field.data);
  }
  rows.count = count;
  return true;
}

[[gnu::noinline]] void match_by_rules(Fields fields, Form form, Coverage coverage,
                                      const WholeTable& table, const format::Manifest& manifest,
                                      Rows& rows) {
  const Schema& schema = *table.schema;
  std::ranges::fill(rows.columns, nullptr);
  boost::container::small_vector<int32_t, 32> entry_of(fields.size());
  size_t matched = 0;
  int32_t next = 1;
  for (size_t i = 1; i < fields.size(); ++i) {
    check_order(fields, i);
    const Field& field = fields[i];
    const int32_t parent = entry_of[field.parent];
    // Keys nearly always come in the order of the schema.
    const bool is_next = next < std::ssize(schema) && schema[next].parent == parent &&
                         schema[next].name == field.name;
    const int32_t at = entry_of[i] =
        is_next ? next : table.find(parent, field.name).value_or(kNotStored);
    if (at == kNotStored) {
      const size_t batch_rank = schema[0].shape.size() + (form == Form::batch ? 1 : 0);
      if (!is_group(field)) leave_out(fields, i, batch_rank, coverage, manifest, rows);
      continue;
    }
    next = at + 1;
    if (schema[at].is_group != is_group(field)) {
      if (field.kind == Kind::other) fail_other(field, field_key(fields, i));
      fail<SchemaError>("{} is stored as {}, so it must be written as one",
                        quote_key(key_of(schema, at)),
                        schema[at].is_group                     ? "a nested TensorDict"
                        : schema[at].kind == Entry::Kind::value ? "a non-tensor value"
                                                                : "a tensor");
    }
    if (is_group(field)) continue;
    match_leaf(fields, i, form, schema[at], table.leaf_of_entry[at], rows);
    ++matched;
  }
  if (matched == 0 || (coverage != Coverage::some_keys && matched < table.leaves.size())) {
    if (coverage == Coverage::some_keys)
      fail<SchemaError>("the update has none of the store's keys");
    const Selection::Leaf& missing =
        table.leaves[std::ranges::find(rows.columns, nullptr) - rows.columns.begin()];
    const Key key = key_of(schema, missing.entry);
    if (coverage == Coverage::late_keys) {
      fail<SchemaError>("{} is missing; one fill gives all the keys of one add_late_keys() call",
                        quote_key(key));
    }
    fail<SchemaError>("{} is missing; every row needs all of the store's keys{}", quote_key(key),
                      advice_for_info(key));
  }
}

}  // namespace

Rows match(Fields fields, Form form, Coverage coverage, const WholeTable& table,
           const format::Manifest& manifest) {
  if (fields.empty()) fail<ArgumentError>("the fields must begin with their root group");
  check_order(fields, 0);
  const Schema& schema = *table.schema;
  Rows rows{.count = form == Form::row ? 1 : -1};
  if (form == Form::batch && fields[0].kind == Kind::group) {
    row_shape(fields, 0, form);
    rows.count = fields[0].shape[0];
  }
  rows.columns.resize(table.leaves.size(), boost::container::default_init);
  if (table.has_encoded) rows.sizes.resize(table.leaves.size());
  const bool is_exact = form == Form::row ? match_exactly<Form::row>(fields, schema, rows)
                                          : match_exactly<Form::batch>(fields, schema, rows);
  if (!is_exact || table.leaves.empty())
    match_by_rules(fields, form, coverage, table, manifest, rows);
  return rows;
}

}  // namespace tdstore::core
