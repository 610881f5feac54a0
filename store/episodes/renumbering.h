// Links for rows that are copied from another store and get new ids, perhaps with rows left out.
#pragma once

#include <unordered_map>
#include <vector>

#include "store/episodes/streams.h"
#include "store/os/lock_file.h"

namespace tdstore::core {

class Episodes;

// Only steps that were consecutive in the source are linked. So an episode breaks where it lost a
// row: the steps before the gap are cut short, and those after it lack their start.
//
// The copy counts as a writer of its own. Its episodes stay open while this object lives, and those
// that have not ended by then count as cut short by their writer.
class Renumbering {
 public:
  // Both stores must have a schema.
  Renumbering(Episodes& target, Episodes& source);

  // Notes the next row of the next append, by its id and its link in the source.
  void add(int64_t old_id, const Link& old_link) { noted_.push_back({old_id, old_link}); }
  // Links the noted rows, which get the ids from `first_id`. The caller holds the write mutex.
  void link(std::span<const std::byte* const> columns, int64_t first_id, std::span<Link> out);

 private:
  struct OldRow {
    int64_t id;
    Link link;
  };
  // The newest copied row of an episode, and the link that the step after it gets.
  struct OpenEpisode {
    int64_t old_id = kNoRow;
    Link next{};
  };

  void apply_rule(std::span<const std::byte* const> columns, int64_t first_id, std::span<Link> out);

  os::LockFile writer_lock_;
  uint32_t writer_ = 0;
  std::vector<OldRow> noted_;
  std::unordered_map<int64_t, OpenEpisode> open_;  // by the episode's id in the source
  // Set if the source has no episodes, so that the target's keys must say where they end.
  const EpisodeRule* rule_ = nullptr;
  Streams streams_;
};

}  // namespace tdstore::core
