// Reading rows without a lock.
#pragma once

#include <boost/container/small_vector.hpp>
#include <span>
#include <vector>

#include "store/memory/gather.h"
#include "store/session/session.h"

namespace tdstore::core {

// One attempt at a consistent read:
//  1. Note how far the undo log is done, and then the window.
//  2. Copy rows of that window.
//  3. Read `tail` again. Rows below it may be torn, and the caller replaces or refuses them.
//  4. Lay over the copies the old bytes of every update that was not done at step 1.
class Reading {
 public:
  // Step 1. With `as_of`, an earlier reading, updates are seen as that one saw them.
  explicit Reading(Session& session, const Reading* as_of = nullptr);

  const LiveState& state() const { return state_; }
  const Window& window() const { return window_; }
  // Rows below this have checksums that match them as this reading sees them.
  int64_t flushed_head() const { return flushed_head_; }
  // Looks at the window again, as step 1 does. Waits briefly for `rows` if they are missing only
  // because an append is under way.
  void refresh(int64_t rows = 0);

  // Step 2. Row i of `out` is for ids[i].
  void copy(const Selection& selection, std::span<const int64_t> ids, Batch& out) const;
  // Steps 2 and 3 for one row of plain keys. False if it may be torn.
  bool copy_row(const Selection& selection, int64_t id, int64_t index, Batch& out) const;
  // Step 4. False if the read must start again.
  bool finish(const Selection& selection, std::span<const int64_t> ids, Batch& out) const;

 private:
  boost::container::small_vector<GatherColumn, 16> columns_of(const Selection& selection,
                                                              Batch& out) const;

  Session& session_;
  const LiveState& state_;
  int64_t flushed_head_;  // read before the position, since a flush covers every earlier update
  int64_t undo_position_;
  Window window_;
};

Batch allocate_batch(const Selection& selection, int64_t rows, const Allocator& allocator = {});
void allocate_columns(const Selection& selection, Batch& batch, const Allocator& allocator);

// Throws OutOfRangeError for an id that is neither a row's, live or evicted, nor the -1 of padding.
void check_id_given_out(const Window& window, int64_t id);
// Throws OutOfRangeError or EvictedError.
void check_ids_live(const Session& session, const Window& window, int64_t oldest, int64_t newest);

// Throws BusyError once a read has lost to writers for the whole lock timeout.
void retry_or_fail(const Session& session, const os::Deadline& deadline);

// Positions within a window: `count` of them, from `start`, `step` apart.
struct Stride {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};
Stride resolve(const Slice& slice, int64_t size);
// Throws OutOfRangeError.
int64_t id_at(const Window& window, int64_t position);

Batch take(Session& session, std::span<const int64_t> positions, const Keys& keys);
Batch slice(Session& session, const Slice& positions, const Keys& keys);
Batch get(Session& session, std::span<const int64_t> ids, const Keys& keys);

}  // namespace tdstore::core
