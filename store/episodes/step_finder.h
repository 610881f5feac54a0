// Finding the row that is any number of steps from another in its episode.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "store/episodes/episodes.h"

namespace tdstore::core {

// A row, and how many steps it is after the row that the search began at. Negative is before.
struct Reached {
  int64_t id = 0;
  int64_t steps = 0;
};

// Near steps are found by following links. Far ones come from the handle's catalogue, and the
// finder then keeps the catalogue's turn until it is destroyed.
//
// Every id that it returns is in the reading's window. As with a trail, an answer is right if both
// the given row and the returned row are still whole afterwards.
class StepFinder {
 public:
  // The reading's window must have a row, and stay as it is.
  StepFinder(Episodes& episodes, const Reading& reading)
      : episodes_(episodes), trail_(episodes, reading) {}

  Trail& trail() { return trail_; }

  // The step of the window that is nearest to `offset` steps from row `id`, in the same episode.
  Reached nearest(int64_t id, int64_t offset);
  // For each row, calls `pick` with the number of steps that follow it in the window, and finds the
  // row that is as many steps ahead as `pick` returns. The id is kNoRow for a row that was evicted.
  void pick_ahead(std::span<const int64_t> ids, const std::function<int64_t(int64_t most)>& pick,
                  std::span<Reached> found);

 private:
  const Catalogue* catalogue();
  Waypoint last_in_window(const EpisodeRecord& episode) const;
  int64_t row_near(const EpisodeRecord& episode, Waypoint guess, int64_t gap) const;
  int64_t row_of(const EpisodeRecord& episode, int64_t step) const;
  Reached from_catalogue(int64_t id, int64_t offset);
  [[noreturn]] void fail_damaged(int64_t id) const;

  Episodes& episodes_;
  Trail trail_;

  // Another thread may have taken the catalogue past the reading's window, so it needs a later one.
  std::optional<Episodes::CatalogueTurn> turn_;
  std::optional<Reading> later_;
  std::optional<Trail> later_trail_;
  const Catalogue* catalogue_ = nullptr;
};

}  // namespace tdstore::core
