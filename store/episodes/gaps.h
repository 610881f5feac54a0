// How far each row is from its neighbours in its episode, in two bytes a row.
#pragma once

#include <vector>

#include "store/episodes/trail.h"

namespace tdstore::core {

// Where environments interleave, each step of a window has its link in another line of cache, and
// following the links takes longer than copying the rows. This copy of them stays in the cache.
//
// Making it takes a pass over the links. So it is made, or caught up, only once following scattered
// links has cost as much as that would. It belongs to one sampler, and is not thread-safe. Like a
// link, a gap is right if the older of its two rows is still whole afterwards.
class Gaps {
 public:
  // What ahead() and behind() give in place of a number of rows.
  static constexpr int kUnknown = 0;
  static constexpr int kEdge = 255;  // the episode begins or ends with this row

  // Begins a batch. Afterwards is_ready() says whether the gaps cover the trail's window.
  void follow(const Trail& trail);
  bool is_ready() const { return is_ready_; }
  // Counts steps that the caller took between rows that are not consecutive.
  void count_scattered_steps(int64_t steps) { scattered_steps_ += steps; }

  // Of a row in the window. The row behind it may be evicted.
  int ahead(int64_t id) const { return ahead_[id & mask_]; }
  int behind(int64_t id) const { return behind_[id & mask_]; }
  // For about so many rows before and after row `id`.
  void prefetch(int64_t id, int64_t rows_before, int64_t rows_after) const;

 private:
  std::vector<uint8_t> ahead_;
  std::vector<uint8_t> behind_;
  int64_t mask_ = -1;
  int64_t head_ = 0;
  int64_t generation_ = 0;
  int64_t scattered_steps_ = 0;
  bool is_ready_ = false;
};

}  // namespace tdstore::core
