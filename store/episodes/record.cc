#include "store/episodes/record.h"

#include <algorithm>

namespace tdstore::core {
namespace {

constexpr int64_t kWaypointSteps = 64;

}  // namespace

void EpisodeRecord::add(int64_t row_id, const Link& link) {
  const Waypoint point{static_cast<int64_t>(link.step), row_id};
  if (link.previous != last.id || point.step != last.step + 1) {
    first = point;
    waypoints.clear();
  } else if (!is_unbroken_to(point) &&
             (waypoints.empty() || last.step - waypoints.back().step >= kWaypointSteps)) {
    waypoints.push_back(last);
  }
  last = point;
  has_ended = link.is_last != 0;
  later_end.reset();
  lacks_start = link.lacks_start != 0;
}

void EpisodeRecord::evict(const Trail& trail, std::optional<Waypoint> first_live) {
  const int64_t tail = trail.window().tail;
  if (first.id >= tail) return;
  const auto live = std::ranges::lower_bound(waypoints, tail, {}, &Waypoint::id);
  first = live == waypoints.end() ? last : *live;
  if (live - waypoints.begin() > std::ssize(waypoints) / 2)
    waypoints.erase(waypoints.begin(), live);
  if (first_live) {
    first = *first_live;
    return;
  }
  if (is_unbroken_to(first)) {
    first = {tail - id, tail};
    return;
  }
  for (int64_t row = 0; first.step > 0 && (row = trail.behind(first.id, 1)) != kNoRow;)
    first = {first.step - 1, row};
}

int64_t EpisodeRecord::row_of(const Trail& trail, int64_t step) const {
  if (step == first.step) return first.id;
  const auto found = std::ranges::lower_bound(waypoints, step, {}, &Waypoint::step);
  const Waypoint after = found == waypoints.end() ? last : *found;
  return is_unbroken_to(after) ? id + step : trail.behind(after.id, after.step - step);
}

}  // namespace tdstore::core
