// The episodes of any source, by the engine's own rule.
#pragma once

#include <optional>

#include "store/convert/source.h"

namespace tdstore::core {
class Session;
}

namespace tdstore::convert {

// For data that is not a store, where the defaults would be wrong. See StoreOptions.
struct EpisodeKeys {
  bool operator==(const EpisodeKeys&) const = default;

  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
};

// Whether the engine might look at this leaf to find episodes.
bool may_mark_episodes(const Leaf& leaf, const EpisodeKeys& given);

// What marks the episodes of a source that is not a store. In a file of loose arrays, other
// libraries' names count too, unless the caller has named a key. Where the format lists its
// episodes, the usual flags count only if they split none.
struct EpisodeMarks {
  EpisodeMarks(Source& source, EpisodeKeys given);

  EpisodeKeys keys;
  std::vector<int64_t> starts;  // see usual_starts() and Source::listed_episodes()
  bool ignores_flags = false;
  std::optional<std::string> warning;
};

// Holds a store open. For any other format it holds the end flags and a link for each row in
// memory. Where a row has several environments, each has episodes of its own, and step s of
// environment e has the id s * environments + e.
class Episodes {
 public:
  explicit Episodes(const DataSource& data, const EpisodeKeys& keys = {});
  // By the keys that `source` has, which is not a store and was opened on `path`.
  Episodes(Path path, Source& source, EpisodeMarks marks);

  bool exist() const;
  // These throw SchemaError, which says what to pass, if none exist.
  EpisodeRange all(bool reverse = false) const;  // by id; this object must outlive it
  // Its live rows in order, as positions in `source`, which was opened on the same path.
  RowList rows_of(int64_t id, const Source& source) const;
  RowList rows_of(const Episode& episode, const Source& source) const;  // faster

 private:
  void find_in(Source& source, EpisodeMarks marks);
  void require() const;

  Path path_;
  std::string hint_;  // for the message that there are none
  std::optional<core::Subset> handle_;
  const core::Store* store_ = nullptr;  // that of `handle_`
  std::vector<std::shared_ptr<core::Session>> environments_;
};

class EpisodeDigest;

// Of the episodes' parts that lie within `rows`, which are consecutive.
EpisodeDigest digest_of(const Episodes& episodes, const Source& source, const RowList& rows);

}  // namespace tdstore::convert
