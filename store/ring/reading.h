// Reading rows without a lock.
#pragma once

#include <boost/container/small_vector.hpp>
#include <span>

#include "store/memory/gather.h"
#include "store/ring/ring.h"

namespace tdstore::core {

// How long a reader waits for an append to put back the rows that it has taken out of the window.
// The writer may be stopped or dead, so after this the reader goes on without them.
inline constexpr Seconds kLongestAppend{0.5};

// One attempt at a consistent read. Nothing else looks at `tail` to judge what it has read.
//  1. Note how far the row log and the undo log are done, and then the window.
//  2. Copy rows of that window, or whatever a part keeps beside them.
//  3. Lay over the copies the old bytes of every update that was not done at step 1.
//  4. Read `tail` again. What was read of a row below it may be torn, and must not be used.
class Reading {
 public:
  // Which updates a reading sees.
  struct Updates {
    ChangeLog::Cursor row_log;
    int64_t undo_position = 0;
  };

  // Step 1. With `as_of`, an earlier reading, updates are seen as that reading saw them.
  explicit Reading(Ring& ring, const Reading* as_of = nullptr)
      : ring_(ring),
        state_(as_of != nullptr ? as_of->state_ : ring.state()),
        flushed_head_(as_of != nullptr ? as_of->flushed_head_ : state_.flushed_head.get()),
        row_log_(as_of != nullptr ? as_of->row_log_ : ChangeLog::cursor(state_.row_log)),
        undo_position_(as_of != nullptr ? as_of->undo_position_ : state_.undo_done.get()),
        window_(state_.window(ring.slots())) {
    ring.follow_features(state_);
  }
  // For a window that was noted earlier.
  Reading(Ring& ring, const Window& window) : Reading(ring) { window_ = window; }

  const Window& window() const { return window_; }
  int64_t generation() const { return state_.generation.get(); }
  // The rows below this have checksums that match them as this reading sees them.
  int64_t flushed_head() const { return flushed_head_; }
  bool sees_unfinished_update() const { return state_.has_pending_update(); }
  // Whether step 3 has any work, which grows with each update that begins.
  bool is_behind_updates() const { return state_.undo_end.get() != undo_position_; }
  Updates updates() const { return {row_log_, undo_position_}; }
  // Adds to `ids` every row whose keys or stamps this reading may see otherwise than an earlier one
  // did. Returns false if the row log does not reach back that far.
  bool list_updated_since(const Updates& earlier, std::vector<int64_t>& ids) const;
  // A part's words, from the same state as the window.
  template <class Shared>
  const Shared& words() const {
    return state_.block<Shared>();
  }
  // Notes the window again. It waits briefly for `rows` if they are missing only because an append
  // is under way.
  void refresh(int64_t rows = 0);

  // A scratch key reads as zeros after a power loss, even before a writer has erased its file.
  bool is_lost(const Selection::Leaf& leaf) const {
    return leaf.column->is_scratch() && ring_.shows_own_recovery();
  }

  // Step 2, for the keys that are not encoded. Row i of `out` is for ids[i].
  void copy(const Selection& selection, std::span<const int64_t> ids, Batch& out) const;
  void copy_row(const Selection& selection, int64_t id, int64_t index, Batch& out) const;
  // Step 3. Returns false if the old bytes are gone, and the read must start again.
  bool undo_updates(const Selection& selection, std::span<const int64_t> ids, Batch& out) const;

  // Step 4. Everything that has been read so far of the rows from this id on is whole.
  int64_t oldest_whole() const {
    const int64_t tail = state_.tail.get_after_reading();
    // The handle may have had a state of its own at step 1, and a writer may have come since.
    const LiveState& now = ring_.state();
    return &now == &state_ ? tail : std::max(tail, now.tail.get());
  }
  bool is_whole(int64_t id) const { return id >= oldest_whole(); }
  // The window without the rows that are no longer whole.
  Window whole_window() const;
  // Throws OutOfRangeError or EvictedError unless these ids are in the whole window.
  void check_live(std::span<const int64_t> ids) const;
  // Whether an append has moved the window, or was in the middle of moving it at step 1.
  bool is_in_flux() const;

 private:
  boost::container::small_vector<GatherColumn, 16> columns_of(const Selection& selection,
                                                              IdRange rows, Batch& out) const;

  Ring& ring_;
  LiveState& state_;
  int64_t flushed_head_;  // read before the position, since a flush covers every earlier update
  ChangeLog::Cursor row_log_;
  int64_t undo_position_;
  Window window_;
};

}  // namespace tdstore::core
