// The episodes of any source, by the engine's own rule.
#pragma once

#include <optional>

#include "store/convert/source.h"

namespace tdstore::core {
class Session;
}

namespace tdstore::convert {

// Whether it is a flag that may end episodes if none are named.
bool is_usual_end_key(const Key& key);

// For data that is not a store, where the defaults would be wrong. See StoreOptions.
struct EpisodeKeys {
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
};

// Holds a store open. For any other format it holds the end flags and a link for each row in
// memory. Where a row has several environments, each has episodes of its own, and step s of
// environment e has the id s * environments + e.
class Episodes {
 public:
  explicit Episodes(const Path& path, const EpisodeKeys& keys = {});

  bool exist() const;
  // These throw SchemaError, which says what to pass, if none exist.
  std::vector<Episode> list() const;  // by id
  // Its live rows in order, as positions in `source`, which was opened on the same path.
  RowList rows_of(int64_t id, const Source& source) const;
  RowList rows_of(const Episode& episode, const Source& source) const;  // faster

 private:
  void require() const;

  Path path_;
  std::optional<core::Store> store_;
  std::vector<std::shared_ptr<core::Session>> environments_;
};

// The rows of `source`, episode after episode. Since an episode need not end in a flag, it adds the
// key collector/traj_ids with each row's episode, unless that key is there.
std::unique_ptr<Source> by_episode(std::unique_ptr<Source> source, const Episodes& episodes,
                                   const RowList& rows);

}  // namespace tdstore::convert
