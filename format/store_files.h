// The JSON files under .tdstore/. See spec/store.md.
#pragma once

#include <string>
#include <string_view>

#include "format/json.h"
#include "tdstore/core/batch.h"

namespace tdstore::format {

inline constexpr int64_t kFormatVersion = 1;

inline constexpr const char* kManifestFile = "manifest.json";
inline constexpr const char* kSchemaFile = "schema.json";
inline constexpr const char* kAttrsFile = "attrs.json";
inline constexpr const char* kCommitFile = "commit";
inline constexpr const char* kChecksumsFile = "checksums";
inline constexpr const char* kLinksFile = "links";
inline constexpr const char* kSuccessorsFile = "successors";
inline constexpr const char* kPrioritiesFile = "priorities";
inline constexpr const char* kUndoFile = "undo";
inline constexpr const char* kIndexFile = "index.mdb";
inline constexpr const char* kEpisodesFile = "episodes.mdb";
inline constexpr const char* kPriorityLogFile = "priority_log";
inline constexpr const char* kRowLogFile = "row_log";
inline constexpr const char* kLiveFile = "live";

// An extra field in the root meta.json. Stock tensordict drops it when it saves over the folder.
inline constexpr const char* kStoreMarker = "_tdstore";

// The options that a store keeps for life. Its capacity is in the commit record.
struct Manifest {
  bool temporary = false;
  std::map<Key, DType> dtypes{};
  Keys exclude{};
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
  Encodings encodings{};
};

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
