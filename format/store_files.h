// The names of the files under .tdstore/, and the contents of attrs.json. See spec/store.md.
#pragma once

#include <string>
#include <string_view>

#include "tdstore/core/batch.h"

namespace tdstore::format {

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

std::string write_attrs(const Attrs& attrs);
Attrs parse_attrs(std::string_view text);

}  // namespace tdstore::format
