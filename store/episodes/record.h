// What the catalogue knows of one episode, and finding its rows from that.
#pragma once

#include <vector>

#include "store/episodes/trail.h"

namespace tdstore::core {

// A step of an episode, and the row that holds it.
struct Waypoint {
  int64_t step = 0;
  int64_t id = 0;
};

struct EpisodeRecord {
  // Takes in the episode's next row, or a later one if those between are evicted.
  void add(int64_t row_id, const Link& link);
  // Moves `first` up to the window, which must hold `last`. It need not look if it is told where.
  void evict(const Trail& trail, std::optional<Waypoint> first_live = {});
  // kNoRow if it has been overwritten since the window was noted.
  int64_t row_of(const Trail& trail, int64_t step) const;

  int64_t length() const { return last.step - first.step + 1; }
  bool is_complete() const { return has_ended && first.step == 0 && !lacks_start; }
  // Whether the episode's rows are consecutive up to that one.
  bool is_unbroken_to(Waypoint point) const { return point.id - id == point.step; }

  int64_t id = 0;
  Waypoint first{};  // live
  Waypoint last{};
  // If the rows are not consecutive: the last that is, and then one in every few steps.
  std::vector<Waypoint> waypoints{};
  bool has_ended = false;
  bool lacks_start = false;
  bool is_unseen = false;              // see Catalogue
  std::optional<EndedBy> later_end{};  // if it has ended, though its last link does not say so
};

}  // namespace tdstore::core
