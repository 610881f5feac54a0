// The JSON files under .tdstore/. See spec/store.md.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "format/json.h"
#include "tdstore/core/batch.h"

namespace tdstore::format {

// The newest that this release reads. A store has version 1 until it declares a feature.
inline constexpr int64_t kFormatVersion = 2;

// What a store of version 2 may use. A release that does not know one of them refuses the store.
enum class Feature : uint8_t { hiding, late_keys, consumers, rate_limit, scratch };
inline constexpr std::array<std::string_view, 5> kFeatureNames{
    // in that order
    "hiding", "late_keys", "consumers", "rate_limit", "scratch"};

struct Features {
  bool empty() const { return bits == 0; }
  bool has(Feature feature) const { return (bits >> static_cast<int>(feature) & 1) != 0; }
  void add(Feature feature) { bits |= uint32_t{1} << static_cast<int>(feature); }
  std::vector<std::string> names() const;

  uint32_t bits = 0;
};

inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr const char* kSchemaFile = "schema.json";
inline constexpr const char* kAttrsFile = "attrs.json";
inline constexpr const char* kCommitFile = "commit";
inline constexpr const char* kChecksumsFile = "checksums";
inline constexpr const char* kLinksFile = "links";
inline constexpr const char* kSuccessorsFile = "successors";
inline constexpr const char* kPrioritiesFile = "priorities";
inline constexpr const char* kHiddenFile = "hidden";
inline constexpr const char* kRateFile = "rate";
inline constexpr const char* kUndoFile = "undo";
inline constexpr const char* kIndexFile = "index.mdb";
inline constexpr const char* kEpisodesFile = "episodes.mdb";
inline constexpr const char* kPriorityLogFile = "priority_log";
inline constexpr const char* kRowLogFile = "row_log";
inline constexpr const char* kLiveFile = "live";

// An extra field in the root meta.json. Stock tensordict drops it when it saves over the folder.
inline constexpr const char* kStoreMarker = "_tdstore";

// What the names of the files of a late table, or of a consumer's name, begin with.
std::string late_prefix(int64_t table);
std::string consumer_prefix(int64_t number);

struct ConsumerName {
  std::string name;
  int64_t number = 0;  // the revision that declared it, which no other name has had
  bool may_skip = false;
};

// The options that a store keeps for life, and what it has declared since. Its capacity is in the
// commit record.
struct Manifest {
  int64_t version() const { return features.empty() ? 1 : kFormatVersion; }

  bool temporary = false;
  std::map<Key, DType> dtypes{};
  Keys exclude{};
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
  Encodings encodings{};
  Features features{};
  int64_t revision = 0;  // counts the declarations
  Keys scratch{};
  std::vector<core::Schema> late_tables{};  // each has the keys that are filled together
  std::vector<ConsumerName> consumers{};
  bool is_finished = false;
  std::optional<RateLimit> rate_limit{};
};

// The manifest of a new store that has the same lasting options, and has declared nothing else.
Manifest without_declarations(const Manifest& manifest);

// Each throws ArgumentError.
void check_consumer_name(std::string_view name);
void check_rate_limit(const RateLimit& limit);

std::string write_manifest(const Manifest& manifest);
Manifest parse_manifest(std::string_view text);

Json write_entry(const core::Entry& entry);
core::Entry parse_entry(const Json& item);

struct SchemaFile {
  std::string text;
  uint64_t id;  // never zero
};
SchemaFile write_schema(const core::Schema& schema);
// `id` receives what write_schema gave.
core::Schema parse_schema(std::string_view text, uint64_t& id);

// Throws SchemaError if the keys cannot be those of a store.
void check_schema(const core::Schema& schema);

// The tree of `rows` rows, without data.
core::Node schema_tree(const core::Schema& schema, int64_t rows);
// What stock tensordict sees.
core::Schema without_encoded(const core::Schema& schema);

std::string write_attrs(const Attrs& attrs);
Attrs parse_attrs(std::string_view text);

}  // namespace tdstore::format
