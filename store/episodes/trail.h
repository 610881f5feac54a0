// Following episodes from row to row, without a lock.
#pragma once

#include <span>

#include "store/episodes/streams.h"
#include "store/os/racy_reads.h"
#include "store/ring/reading.h"

namespace tdstore::core {

class Episodes;

// The links of rows that are being overwritten may be torn. Every id that a trail returns is inside
// the window. It is right if the oldest row involved is still whole afterwards.
class Trail {
 public:
  // The reading's window must have a row.
  Trail(Episodes& episodes, const Reading& reading);

  const Reading& reading() const { return reading_; }
  Ring& ring() const;
  const Window& window() const { return window_; }
  // A guess at how many rows lie from one step of an episode to the next.
  int64_t gap() const { return gap_; }
  // Of a row in the window.
  Link link(int64_t id) const {
    const os::RacyReads racy;
    return links_[slot_(id)];
  }
  int64_t successor(int64_t id) const;  // a hint
  // Fetches what follow() will need for a row and the steps after it.
  void prefetch(int64_t id, int64_t steps) const;
  void prefetch_links(std::span<const int64_t> ids) const;  // of just these rows
  void prefetch_around(int64_t id, int64_t before, int64_t after) const;

  // These give kNoRow if the window has no such row.
  int64_t next(int64_t id);
  int64_t ahead(int64_t id, int64_t steps);
  int64_t behind(int64_t id, int64_t steps) const;
  // Looks only where evenly spaced steps would put the row. `steps` may be negative, but not zero.
  int64_t jump(int64_t id, int64_t steps) const;
  // Fills `out` with `id` and every `stride`-th row after it. Returns how many there are.
  int64_t follow(int64_t id, int64_t stride, std::span<int64_t> out);

  bool is_at(int64_t id, int64_t episode, int64_t step) const;
  // Whether the window has all these rows, as consecutive steps of one episode.
  bool are_consecutive(int64_t first, int64_t last) const;
  // Whether the row's episode began with it, rather than with steps that were lost.
  bool is_start(int64_t id) const;
  // Whether a flag or a call has ended the row's episode there.
  bool is_marked_last(int64_t id) const {
    return link(id).is_last != 0 || successor(id) == format::end_mark(id);
  }
  // For a row with no successor in the window: whether it never will have one.
  bool is_end(int64_t id);
  bool is_writer_gone(uint32_t writer);

 private:
  void prefetch_link(int64_t id) const;

  Episodes& episodes_;
  const Reading& reading_;
  Window window_;
  format::LiveSlots slot_;
  const Link* links_;
  const int64_t* successors_;
  // Between the rows last followed. Vector environments interleave evenly, so it is a good guess.
  int64_t gap_ = 1;
  std::vector<std::pair<uint32_t, bool>> writers_gone_;
};

}  // namespace tdstore::core
