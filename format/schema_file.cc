#include "format/schema_file.h"

#include <algorithm>
#include <array>

#include "format/schema.h"
#include "format/sealed_json.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

// In the order of Entry::Kind.
constexpr std::array<std::string_view, 3> kKindNames{"tensor", "ragged", "value"};

[[noreturn]] void fail_unknown(const Json& item, std::string_view what, std::string_view name) {
  fail_unknown_part(quote(item.at("name").as_string()), what, name);
}

// All of an entry says how to read its bytes, so nothing in it can be passed over.
void check_understood(const Json& item) {
  const auto check_members = [&](const Json& object, std::initializer_list<std::string_view> all) {
    for (const Json& member : object.as_object()) {
      if (std::ranges::count(all, member.name) == 0) fail_unknown(item, "setting", member.name);
    }
  };
  const std::string& kind = item.at("kind").as_string();
  if (kind != "group" && std::ranges::count(kKindNames, kind) == 0)
    fail_unknown(item, "kind", kind);
  if (const Json* dtype = item.find("dtype"); dtype != nullptr && !parse_dtype(dtype->as_string()))
    fail_unknown(item, "dtype", dtype->text);
  check_members(item, {"name", "parent", "kind", "shape", "dtype", "encoding", "scratch"});
  const Json* encoding = item.find("encoding");
  if (encoding == nullptr) return;
  check_members(*encoding, {"rank", "frames", "dedup", "compress", "jpeg"});
  if (const Json* jpeg = encoding->find("jpeg"))
    check_members(*jpeg, {"quality", "height", "width", "channels", "channels_first"});
}

void parse_encoding(const Json& object, core::Entry& entry) {
  entry.rank = parse_small_count(object.at("rank"));
  entry.frames = object.at("frames").as_count();
  entry.dedup = object.at("dedup").as_bool();
  entry.compress = object.at("compress").as_bool();
  if (const Json* jpeg = object.find("jpeg")) {
    entry.jpeg = {.quality = parse_small_count(jpeg->at("quality")),
                  .height = parse_small_count(jpeg->at("height")),
                  .width = parse_small_count(jpeg->at("width")),
                  .channels = parse_small_count(jpeg->at("channels")),
                  .channels_first = jpeg->at("channels_first").as_bool()};
  }
}

Json write_encoding(const core::Entry& entry) {
  Json object = Json::object();
  object.add("rank", Json::of_int(entry.rank))
      .add("frames", Json::of_int(entry.frames))
      .add("dedup", Json::of_bool(entry.dedup))
      .add("compress", Json::of_bool(entry.compress));
  if (const std::optional<core::JpegFrame>& jpeg = entry.jpeg) {
    object.add("jpeg", Json::object()
                           .add("quality", Json::of_int(jpeg->quality))
                           .add("height", Json::of_int(jpeg->height))
                           .add("width", Json::of_int(jpeg->width))
                           .add("channels", Json::of_int(jpeg->channels))
                           .add("channels_first", Json::of_bool(jpeg->channels_first)));
  }
  return object;
}

}  // namespace

int32_t parse_small_count(const Json& number) {
  return static_cast<int32_t>(std::min<int64_t>(number.as_count(), INT32_MAX));
}

[[noreturn]] void fail_unknown_part(std::string_view quoted_key, std::string_view what,
                                    std::string_view name) {
  fail<UnsupportedError>("key {} has the {} {}, which this release does not know; upgrade tdstore",
                         quoted_key, what, quote(name));
}

Json write_entry(const core::Entry& entry) {
  Json item = Json::object();
  item.add("name", Json::of_string(entry.name))
      .add("parent", Json::of_int(entry.parent))
      .add("kind", Json::of_string(entry.is_group ? "group"
                                                  : kKindNames.at(static_cast<size_t>(entry.kind))))
      .add("shape", Json::of_shape(entry.shape));
  if (!entry.is_group) item.add("dtype", dtype_field(entry.dtype));
  if (entry.is_encoded()) item.add("encoding", write_encoding(entry));
  if (entry.is_scratch) item.add("scratch", Json::of_bool(true));
  return item;
}

core::Entry parse_entry(const Json& item) {
  check_understood(item);
  const std::string& kind = item.at("kind").as_string();
  const auto* known = std::ranges::find(kKindNames, kind);
  core::Entry entry{.name = item.at("name").as_string(),
                    .parent = parse_small_count(item.at("parent")),
                    .is_group = kind == "group",
                    .dtype = kind == "group" ? DType::uint8 : parse_dtype_field(item.at("dtype")),
                    .shape = parse_shape(item.at("shape"))};
  if (entry.is_group) return entry;
  entry.kind = static_cast<core::Entry::Kind>(known - kKindNames.begin());
  if (const Json* encoding = item.find("encoding")) parse_encoding(*encoding, entry);
  if (const Json* scratch = item.find("scratch")) entry.is_scratch = scratch->as_bool();
  check_encoding(entry);  // here, since the key index gives entries one by one
  return entry;
}

Json write_entries(const core::Schema& schema) {
  Json entries = Json::array();
  for (const core::Entry& entry : schema) entries.items.push_back(write_entry(entry));
  return entries;
}

core::Schema parse_entries(const Json& entries) {
  core::Schema schema;
  for (const Json& item : entries.as_array()) schema.push_back(parse_entry(item));
  try {
    check_schema(schema);
  } catch (const SchemaError& error) {
    throw Malformed(error.what());
  }
  return schema;
}

SchemaFile write_schema(const core::Schema& schema) {
  Json body = Json::object();
  body.add("entries", write_entries(schema));
  const uint64_t id = content_id(body);
  return {seal(std::move(body)), id};
}

core::Schema parse_schema(std::string_view text, uint64_t& id) {
  const Json body = unseal(Json::parse(text));
  id = content_id(body);
  return parse_entries(body.at("entries"));
}

}  // namespace tdstore::format
