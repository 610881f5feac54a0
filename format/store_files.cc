#include "format/store_files.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <set>

#include "format/checksum.h"
#include "format/encoded.h"
#include "format/file_names.h"
#include "format/jpeg.h"
#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

constexpr int64_t kMaxRevision = int64_t{1} << 32;

// In the order of Entry::Kind.
constexpr std::array<std::string_view, 3> kKindNames{"tensor", "ragged", "value"};

// The checksum covers the compact form, so that an editor's spacing does not matter.
uint64_t content_id(const Json& body) { return checksum(body.dump()) | 1; }

std::string id_text(uint64_t id) { return fmt::format("{:016x}", id); }

std::string seal(Json body) {
  const uint64_t id = content_id(body);
  return body.add("checksum", Json::of_string(id_text(id))).dump() + "\n";
}

Json unseal(Json file) {
  const std::string recorded = file.at("checksum").as_string();
  std::erase_if(file.items, [](const Json& member) { return member.name == "checksum"; });
  if (recorded != id_text(content_id(file)))
    fail<Malformed>("its contents do not match its checksum");
  return file;
}

Json write_key(const Key& key) {
  Json names = Json::array();
  for (const std::string& name : key.names) names.items.push_back(Json::of_string(name));
  return names;
}

Key parse_key(const Json& names) {
  Key key;
  for (const Json& name : names.as_array()) key.names.push_back(name.as_string());
  return key;
}

Json write_keys(const Keys& keys) {
  Json list = Json::array();
  for (const Key& key : keys) list.items.push_back(write_key(key));
  return list;
}

Keys parse_keys(const Json& list) {
  Keys keys;
  for (const Json& key : list.as_array()) keys.push_back(parse_key(key));
  return keys;
}

Json write_encodings(const Encodings& encodings) {
  Json dedup = Json::array();
  for (const auto& [key, next] : encodings.dedup)
    dedup.items.push_back(
        Json::object().add("key", write_key(key)).add("next", next ? write_key(*next) : Json()));
  Json frame_stack = Json::array();
  for (const auto& [key, frames] : encodings.frame_stack)
    frame_stack.items.push_back(
        Json::object().add("key", write_key(key)).add("frames", Json::of_int(frames)));
  Json object = Json::object();
  object.add("ragged", write_keys(encodings.ragged))
      .add("dedup", std::move(dedup))
      .add("frame_stack", std::move(frame_stack))
      .add("compress", write_keys(encodings.compress));
  Json jpeg = Json::array();
  for (const auto& [key, quality] : encodings.jpeg)
    jpeg.items.push_back(
        Json::object().add("key", write_key(key)).add("quality", Json::of_int(quality)));
  if (!jpeg.items.empty()) object.add("jpeg", std::move(jpeg));
  return object;
}

int32_t parse_small_count(const Json& number) {
  return static_cast<int32_t>(std::min<int64_t>(number.as_count(), INT32_MAX));
}

Encodings parse_encodings(const Json& object) {
  Encodings encodings{.ragged = parse_keys(object.at("ragged")),
                      .compress = parse_keys(object.at("compress"))};
  for (const Json& item : object.at("dedup").as_array()) {
    Dedup& pair = encodings.dedup.emplace_back(Dedup{parse_key(item.at("key"))});
    if (!item.at("next").is(Json::Type::null)) pair.next = parse_key(item.at("next"));
  }
  for (const Json& item : object.at("frame_stack").as_array())
    encodings.frame_stack[parse_key(item.at("key"))] = item.at("frames").as_int();
  if (const Json* jpeg = object.find("jpeg")) {
    for (const Json& item : jpeg->as_array())
      encodings.jpeg[parse_key(item.at("key"))] = parse_small_count(item.at("quality"));
  }
  return encodings;
}

[[noreturn]] void fail_unknown_part(std::string_view quoted_key, std::string_view what,
                                    std::string_view name) {
  fail<UnsupportedError>("key {} has the {} {}, which this release does not know; upgrade tdstore",
                         quoted_key, what, quote(name));
}

[[noreturn]] void fail_unknown(const Json& item, std::string_view what, std::string_view name) {
  fail_unknown_part(quote(item.at("name").as_string()), what, name);
}

void parse_features(const Json& body, Manifest& manifest) {
  for (const Json& item : body.at("features").as_array()) {
    const auto* known = std::ranges::find(kFeatureNames, item.as_string());
    if (known == kFeatureNames.end()) {
      fail<UnsupportedError>(
          "the store uses the feature {}, which this release does not know; upgrade tdstore",
          quote(item.as_string()));
    }
    manifest.features.add(static_cast<Feature>(known - kFeatureNames.begin()));
  }
  manifest.revision = body.at("revision").as_count();
  if (manifest.revision > kMaxRevision || (manifest.revision == 0) != manifest.features.empty())
    fail<Malformed>("its revision {} does not fit its features", manifest.revision);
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

Json write_real(double value) {
  return {.type = Json::Type::number, .text = fmt::format("{}", value)};
}

double parse_real(const Json& number) {
  double value = 0;
  const char* end = number.text.data() + number.text.size();
  if (!number.is(Json::Type::number) || std::from_chars(number.text.data(), end, value).ptr != end)
    fail<Malformed>("{} is not a number", quote(number.name));
  return value;
}

// Each feature's members are there only if the manifest lists that feature.
void write_declarations(const Manifest& manifest, Json& body) {
  if (manifest.features.has(Feature::late_keys)) {
    Json tables = Json::array();
    for (const core::Schema& table : manifest.late_tables)
      tables.items.push_back(write_entries(table));
    body.add("late_tables", std::move(tables));
  }
  if (manifest.features.has(Feature::consumers)) {
    Json names = Json::array();
    for (const ConsumerName& consumer : manifest.consumers) {
      names.items.push_back(Json::object()
                                .add("name", Json::of_string(consumer.name))
                                .add("number", Json::of_int(consumer.number))
                                .add("may_skip", Json::of_bool(consumer.may_skip)));
    }
    body.add("consumers", std::move(names)).add("finished", Json::of_bool(manifest.is_finished));
  }
  if (manifest.features.has(Feature::rate_limit)) {
    const std::optional<RateLimit>& limit = manifest.rate_limit;
    body.add("rate_limit",
             !limit ? Json()
                    : Json::object()
                          .add("samples_per_insert", write_real(limit->samples_per_insert))
                          .add("min_size", Json::of_int(limit->min_size))
                          .add("error_buffer", write_real(limit->error_buffer)));
  }
  if (manifest.features.has(Feature::scratch)) body.add("scratch", write_keys(manifest.scratch));
}

void parse_consumers(const Json& body, Manifest& manifest) {
  std::set<std::string> names;
  std::set<int64_t> numbers;
  for (const Json& item : body.at("consumers").as_array()) {
    const ConsumerName& consumer = manifest.consumers.emplace_back(ConsumerName{
        item.at("name").as_string(), item.at("number").as_count(), item.at("may_skip").as_bool()});
    check_consumer_name(consumer.name);
    if (!names.insert(consumer.name).second || !numbers.insert(consumer.number).second ||
        consumer.number > manifest.revision || names.size() > kMaxConsumerNames)
      fail<Malformed>("its consumer {} is not possible", quote(consumer.name));
  }
  manifest.is_finished = body.at("finished").as_bool();
}

void parse_declarations(const Json& body, Manifest& manifest) try {
  if (manifest.features.has(Feature::late_keys)) {
    if (body.at("late_tables").as_array().size() > kMaxLateTables)
      fail<Malformed>("it has more than {} tables of late keys", kMaxLateTables);
    for (const Json& table : body.at("late_tables").items)
      manifest.late_tables.push_back(parse_entries(table));
  }
  if (manifest.features.has(Feature::consumers)) parse_consumers(body, manifest);
  if (manifest.features.has(Feature::rate_limit) && !body.at("rate_limit").is(Json::Type::null)) {
    const Json& limit = body.at("rate_limit");
    manifest.rate_limit = {parse_real(limit.at("samples_per_insert")),
                           limit.at("min_size").as_int(), parse_real(limit.at("error_buffer"))};
    check_rate_limit(*manifest.rate_limit);
  }
  if (manifest.features.has(Feature::scratch)) manifest.scratch = parse_keys(body.at("scratch"));
} catch (const ArgumentError& error) {
  throw Malformed(error.what());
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

// Here and not by the caller, since the key index gives entries one by one.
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

std::vector<std::string> Features::names() const {
  std::vector<std::string> found;
  for (size_t i = 0; i < kFeatureNames.size(); ++i) {
    if (has(static_cast<Feature>(i))) found.emplace_back(kFeatureNames.at(i));
  }
  return found;
}

std::string late_prefix(int64_t table) { return fmt::format("late.{}.", table); }
std::string consumer_prefix(int64_t number) { return fmt::format("consumer.{}.", number); }

// Scratch keys are a lasting option, so their feature is there from the start.
Manifest without_declarations(const Manifest& manifest) {
  Manifest fresh{manifest.temporary, manifest.dtypes,      manifest.exclude,
                 manifest.end_keys,  manifest.episode_key, manifest.encodings};
  if (!manifest.scratch.empty()) {
    fresh.scratch = manifest.scratch;
    fresh.features.add(Feature::scratch);
    fresh.revision = 1;
  }
  return fresh;
}

void check_consumer_name(std::string_view name) {
  if (name.empty() || name.size() > kMaxConsumerNameBytes || !is_utf8(name)) {
    fail<ArgumentError>("a consumer's name must be text of 1 to {} bytes, unlike {:.300}",
                        kMaxConsumerNameBytes, quote(name));
  }
}

void check_rate_limit(const RateLimit& limit) {
  if (!(limit.samples_per_insert > 0) || !std::isfinite(limit.samples_per_insert))
    fail<ArgumentError>("samples_per_insert must be finite and above zero, but is {}",
                        limit.samples_per_insert);
  if (limit.min_size < 0 || limit.min_size >= kMaxRows)
    fail<ArgumentError>("min_size must be from 0 to 2^55 - 1, but is {}", limit.min_size);
  if (!(limit.error_buffer >= 0) || !std::isfinite(limit.error_buffer))
    fail<ArgumentError>("error_buffer must be finite and not negative, but is {}",
                        limit.error_buffer);
}

std::string write_manifest(const Manifest& manifest) {
  Json dtypes = Json::array();
  for (const auto& [key, dtype] : manifest.dtypes) {
    dtypes.items.push_back(
        Json::object().add("key", write_key(key)).add("dtype", dtype_field(dtype)));
  }
  Json body = Json::object();
  body.add("format", Json::of_string("tdstore")).add("version", Json::of_int(manifest.version()));
  if (!manifest.features.empty()) {
    Json features = Json::array();
    for (const std::string& name : manifest.features.names())
      features.items.push_back(Json::of_string(name));
    body.add("features", std::move(features)).add("revision", Json::of_int(manifest.revision));
  }
  body.add("temporary", Json::of_bool(manifest.temporary))
      .add("dtypes", std::move(dtypes))
      .add("exclude", write_keys(manifest.exclude))
      .add("end_keys", manifest.end_keys ? write_keys(*manifest.end_keys) : Json())
      .add("episode_key", manifest.episode_key ? write_key(*manifest.episode_key) : Json())
      .add("encodings", write_encodings(manifest.encodings));
  write_declarations(manifest, body);
  return seal(std::move(body));
}

Manifest parse_manifest(std::string_view text) {
  Json file = Json::parse(text);
  // Before the checksum, which a later version may compute differently.
  const int64_t version = file.at("version").as_int();
  if (version > kFormatVersion) {
    fail<UnsupportedError>(
        "the store has format version {}, and this release reads up to {}; upgrade tdstore",
        version, kFormatVersion);
  }
  const Json body = unseal(std::move(file));
  Manifest manifest;
  // First, because a feature may change what the other members hold.
  if (version > 1) parse_features(body, manifest);
  manifest.temporary = body.at("temporary").as_bool();
  for (const Json& item : body.at("dtypes").as_array()) {
    const Key key = parse_key(item.at("key"));
    const std::string& name = item.at("dtype").as_string();
    const std::optional<DType> dtype = parse_dtype(name);
    if (!dtype) fail_unknown_part(quote_key(key), "dtype", name);
    manifest.dtypes[key] = *dtype;
  }
  manifest.exclude = parse_keys(body.at("exclude"));
  if (const Json& keys = body.at("end_keys"); !keys.is(Json::Type::null))
    manifest.end_keys = parse_keys(keys);
  if (const Json& key = body.at("episode_key"); !key.is(Json::Type::null))
    manifest.episode_key = parse_key(key);
  manifest.encodings = parse_encodings(body.at("encodings"));
  parse_declarations(body, manifest);
  return manifest;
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
  check_encoding(entry);
  return entry;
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

std::string write_attrs(const Attrs& attrs) {
  Json values = Json::object();
  for (const auto& [name, json] : attrs) values.add(name, Json::parse(json));
  return seal(Json::object().add("attrs", std::move(values)));
}

Attrs parse_attrs(std::string_view text) {
  const Json body = unseal(Json::parse(text));
  Attrs attrs;
  for (const Json& value : body.at("attrs").as_object()) attrs[value.name] = value.dump();
  return attrs;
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
