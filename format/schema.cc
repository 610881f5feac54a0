#include "format/schema.h"

#include <algorithm>

#include "format/encoded.h"
#include "format/file_names.h"
#include "format/jpeg.h"
#include "format/json.h"
#include "format/limits.h"
#include "format/shape.h"
#include "format/store_files.h"

namespace tdstore::format {
namespace {

// Each entry's parent must be a group on the path to the entry before it.
void check_order(const core::Schema& schema) {
  if (schema.empty() || !schema[0].is_group || schema[0].parent != 0)
    fail<SchemaError>("the root must be a group");
  std::vector<int32_t> path{0};
  for (int32_t i = 1; i < std::ssize(schema); ++i) {
    while (!path.empty() && path.back() != schema[i].parent) path.pop_back();
    if (path.empty())
      fail<SchemaError>("key {} is not in depth-first order", quote(schema[i].name));
    if (path.size() > kMaxDepth)
      fail<SchemaError>("key {} nests deeper than the limit of {}", quote(schema[i].name),
                        kMaxDepth);
    if (schema[i].is_group) path.push_back(i);
  }
}

core::Node build_tree(const core::Schema& schema, int64_t rows, const core::Batch* batch,
                      size_t& next) {
  const size_t index = next++;
  const core::Entry& entry = schema[index];
  const core::Bytes data = batch == nullptr ? nullptr : batch->columns[index];
  if (entry.is_variable())
    return variable_node(entry, with_rows(rows, entry.shape), data,
                         batch == nullptr ? nullptr : batch->sizes[index]);
  core::Node node{.kind = entry.is_group ? core::Node::Kind::dict : core::Node::Kind::tensor,
                  .name = entry.name,
                  .shape = with_rows(rows, entry.shape),
                  .dtype = entry.dtype,
                  .data = data};
  while (next < schema.size() && static_cast<size_t>(schema[next].parent) == index) {
    node.children.push_back(build_tree(schema, rows, batch, next));
  }
  return node;
}

}  // namespace

void check_encoding(const core::Entry& entry) {
  const bool is_value = entry.kind == core::Entry::Kind::value;
  const int64_t bytes = byte_size(entry.dtype, entry.shape);
  const bool is_sound =
      entry.is_variable()
          ? entry.frames == 1 && entry.rank >= 1 &&
                std::cmp_less_equal(entry.rank, is_value ? 1 : kMaxRank) &&
                (!is_value || entry.dtype == DType::uint8)
          : entry.rank == 0 && (entry.frames == 1 ||
                                (entry.frames > 1 && entry.dedup && bytes % entry.frames == 0));
  const bool has_sound_frames =
      !entry.jpeg || (is_possible(*entry.jpeg) && !entry.is_variable() && !entry.compress &&
                      entry.dtype == DType::uint8 && bytes > 0 && bytes % entry.jpeg->bytes() == 0);
  if (!is_sound || !has_sound_frames || (entry.is_scratch && entry.is_encoded()))
    fail<Malformed>("key {} has an encoding that is not possible", quote(entry.name));
  if (entry.is_encoded() && (bytes > kMaxEncodedRowBytes || Coding(entry).pieces > kMaxRowPieces)) {
    fail<Malformed>("a row of key {} is past the limit of {} bytes or {} pieces for an encoded one",
                    quote(entry.name), kMaxEncodedRowBytes, kMaxRowPieces);
  }
}

void check_schema(const core::Schema& schema) {
  if (schema.size() > kMaxStoreEntries) {
    fail<SchemaError>("{} keys are more than a store's limit of {}; pack some into one tensor",
                      schema.size(), kMaxStoreEntries);
  }
  check_order(schema);
  // Encoded keys keep to the same names as the rest, so that they can be exported.
  core::Schema as_dense = schema;
  for (core::Entry& entry : as_dense) entry.kind = core::Entry::Kind::dense;
  check_writable(schema_tree(as_dense, 1));
  for (size_t i = 1; i < schema.size(); ++i) {
    const core::Entry& entry = schema[i];
    try {
      if (!entry.is_group) check_encoding(entry);
    } catch (const Malformed& error) {
      throw SchemaError(error.what());
    }
    if (entry.parent == 0 && entry.name == kStoreMarker)
      fail<SchemaError>("key {} is reserved; rename it", quote(entry.name));
    if (!starts_with(entry.shape, schema[entry.parent].shape)) {
      fail<SchemaError>("{} has rows of shape {}, which does not begin with their batch size {}",
                        quote_key(core::key_of(schema, i)), shape_text(entry.shape),
                        shape_text(schema[entry.parent].shape));
    }
  }
  if (std::ranges::all_of(schema, &core::Entry::is_group))
    fail<SchemaError>("a row needs at least one tensor");
}

core::Node schema_tree(const core::Schema& schema, int64_t rows) {
  size_t next = 0;
  return build_tree(schema, rows, nullptr, next);
}

core::Schema without_encoded(const core::Schema& schema) {
  core::Schema plain;
  std::vector<int32_t> new_index(schema.size());
  for (size_t i = 0; i < schema.size(); ++i) {
    if (schema[i].is_encoded()) continue;
    new_index[i] = static_cast<int32_t>(plain.size());
    plain.emplace_back(schema[i]).parent = new_index[schema[i].parent];
  }
  return plain;
}

}  // namespace tdstore::format

namespace tdstore::core {

Key key_of(const Schema& schema, size_t index) {
  return index == 0 ? Key() : key_of(schema, schema[index].parent).child(schema[index].name);
}

Node to_tree(const Batch& batch) {
  size_t next = 0;
  return format::build_tree(*batch.schema, batch.rows, &batch, next);
}

}  // namespace tdstore::core
