#include "format/encoded.h"

#include <charconv>

#include "format/jpeg.h"
#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

constexpr std::string_view kSegmentPrefix = "segment.";

void append_values(std::span<const int64_t> shape, ValueCursor& cursor, std::string& json) {
  if (!shape.empty()) {
    json += '[';
    for (int64_t i = 0; i < shape[0]; ++i)
      append_values(shape.subspan(1), cursor, json += i > 0 ? "," : "");
    json += ']';
    return;
  }
  const std::string_view value(cursor.data, *cursor.sizes++);
  cursor.data += value.size();
  if (value.empty()) {
    json += "null";
  } else if (value[0] == kBytesTag) {
    cursor.met_bytes = true;
    json += R"({"bytes":")";
    for (const char byte : value.substr(1))
      json += fmt::format("{:02x}", static_cast<uint8_t>(byte));
    json += R"("})";
  } else if (value[0] == kJsonTag) {
    json += Json::parse(value.substr(1)).dump();
  } else {
    check_value(value);
    json += Json::of_string(value.substr(1)).dump();
  }
}

}  // namespace

Coding::Coding(const core::Entry& entry)
    : pieces(entry.is_variable() ? byte_size(DType::uint8, entry.shape) : entry.frames),
      rank(entry.rank),
      unit_bytes(entry.is_variable() ? dtype_size(entry.dtype)
                                     : byte_size(entry.dtype, entry.shape) / entry.frames),
      is_shared(entry.dedup),
      is_compressed(entry.compress),
      jpeg(entry.jpeg) {
  if (!jpeg) return;
  unit_bytes = jpeg->bytes();
  pieces = byte_size(entry.dtype, entry.shape) / unit_bytes;
}

bool Coding::may_be_stored_in(int64_t stored, int64_t bytes) const {
  if (jpeg) return stored <= most_jpeg_bytes(*jpeg);
  return stored == bytes || (stored == 0 ? rank == 0 : stored < bytes && is_compressed);
}

uint64_t Coding::codec_id() const {
  if (!jpeg) return is_compressed ? 1 : 0;
  uint64_t id = jpeg->channels_first ? 1 : 0;
  for (const int32_t part : {jpeg->height, jpeg->width}) id = id << 16 | part;
  return (id << 8 | jpeg->quality) << 8 | jpeg->channels;
}

std::optional<int64_t> Coding::piece_bytes(const int64_t* sizes) const {
  int64_t bytes = unit_bytes;
  bool is_empty = false;
  for (const int64_t size : std::span(sizes, rank)) {
    if (size < 0 || size > kMaxEncodedRowBytes) return std::nullopt;
    is_empty |= size == 0;
    bytes *= std::max<int64_t>(size, 1);
    if (bytes > kMaxEncodedRowBytes) return std::nullopt;
  }
  return is_empty ? 0 : bytes;
}

int64_t Coding::bytes_of(const int64_t* sizes, int64_t count) const {
  if (rank == 0) return count * unit_bytes;
  int64_t bytes = 0;
  for (int64_t i = 0; i < count; ++i) bytes += piece_bytes(sizes + i * rank).value();
  return bytes;
}

std::string references_file(int64_t entry) { return fmt::format("references.{}", entry); }

std::string segment_file(int64_t first_id) { return fmt::format("{}{}", kSegmentPrefix, first_id); }

std::optional<int64_t> parse_segment_file(std::string_view name) {
  if (!name.starts_with(kSegmentPrefix)) return std::nullopt;
  int64_t first_id = 0;
  std::from_chars(name.data() + kSegmentPrefix.size(), name.data() + name.size(), first_id);
  return name == segment_file(first_id) ? std::optional(first_id) : std::nullopt;
}

void check_value(std::string_view value) {
  if (value.empty() || value[0] == kBytesTag) return;
  if (value[0] == kJsonTag) {
    Json::parse(value.substr(1));
  } else if (value[0] != kTextTag || !is_utf8(value.substr(1))) {
    fail<Malformed>("it is not UTF-8 text, bytes or JSON");
  }
}

std::string ValueCursor::next_as_json(std::span<const int64_t> shape) {
  std::string json;
  append_values(shape, *this, json);
  return json;
}

std::string value_of_json(const Json& json) {
  if (json.is(Json::Type::null)) return {};
  return json.is(Json::Type::string) ? kTextTag + json.text : kJsonTag + json.dump();
}

core::Node variable_node(const core::Entry& entry, Shape shape, const core::Bytes& data,
                         const core::Bytes& sizes) {
  using NodeKind = core::Node::Kind;
  core::Node node{.name = entry.name, .shape = std::move(shape), .dtype = entry.dtype};
  const auto* table = reinterpret_cast<const int64_t*>(sizes.get());
  if (entry.kind == core::Entry::Kind::ragged) {
    const int64_t count = byte_size(DType::uint8, node.shape);
    const int64_t bytes = sizes ? Coding(entry).bytes_of(table, count) : 0;
    node.kind = NodeKind::ragged;
    node.children.push_back(
        {NodeKind::tensor, "", {bytes / dtype_size(entry.dtype)}, entry.dtype, data});
    node.children.push_back({NodeKind::tensor, "", {count, entry.rank}, DType::int64, sizes});
    return node;
  }
  node.kind = NodeKind::value_stack;
  if (!sizes) return node;
  ValueCursor values{reinterpret_cast<const char*>(data.get()), table};
  node.text = parse_file(entry.name, [&] { return values.next_as_json(node.shape); });
  if (values.met_bytes) {
    node.kind = NodeKind::unreadable;
    node.text = "it holds bytes, which have no form in JSON";
  }
  return node;
}

}  // namespace tdstore::format
