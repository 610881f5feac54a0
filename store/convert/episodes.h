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
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
};

// Whether the engine might look at this leaf to find episodes.
bool may_mark_episodes(const Leaf& leaf, const EpisodeKeys& given);

// Holds a store open. For any other format it holds the end flags and a link for each row in
// memory. Where a row has several environments, each has episodes of its own, and step s of
// environment e has the id s * environments + e.
class Episodes {
 public:
  explicit Episodes(const Path& path, const EpisodeKeys& keys = {});

  bool exist() const;
  // These throw SchemaError, which says what to pass, if none exist.
  std::vector<Episode> list() const;                                      // by id
  void for_each(const std::function<void(const Episode&)>& visit) const;  // likewise
  // Its live rows in order, as positions in `source`, which was opened on the same path.
  RowList rows_of(int64_t id, const Source& source) const;
  RowList rows_of(const Episode& episode, const Source& source) const;  // faster

 private:
  void require() const;

  Path path_;
  std::string hint_;  // for the message that there are none
  std::optional<core::Store> store_;
  std::vector<std::shared_ptr<core::Session>> environments_;
};

class EpisodeDigest;

// Of the episodes' parts that lie within `rows`, which are consecutive.
EpisodeDigest digest_of(const Episodes& episodes, const Source& source, const RowList& rows);

// The rows of `source`, episode after episode. Since an episode need not end in a flag, it adds the
// key collector/traj_ids with each row's episode, unless that key is there. `digest` gets the
// episodes, by their new positions.
std::unique_ptr<Source> by_episode(std::unique_ptr<Source> source, const Episodes& episodes,
                                   const RowList& rows, EpisodeDigest& digest);

}  // namespace tdstore::convert
