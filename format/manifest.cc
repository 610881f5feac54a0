#include "format/manifest.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "format/limits.h"
#include "format/schema_file.h"
#include "format/sealed_json.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

constexpr int64_t kMaxRevision = int64_t{1} << 32;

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

}  // namespace

std::vector<std::string> Features::names() const {
  std::vector<std::string> found;
  for (size_t i = 0; i < kFeatureNames.size(); ++i) {
    if (has(static_cast<Feature>(i))) found.emplace_back(kFeatureNames.at(i));
  }
  return found;
}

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

}  // namespace tdstore::format
