#include "store/episodes/gaps.h"

#include <algorithm>
#include <bit>

namespace tdstore::core {

void Gaps::follow(const Trail& trail) {
  constexpr int64_t kRowsPerScatteredStep = 8;  // which a pass reads in the same time
  constexpr int64_t kLongRows = 1 << 16;
  const Window& window = trail.window();
  const int64_t generation = trail.reading().generation();
  const bool is_stale =
      window.size() > mask_ + 1 || generation != generation_ || head_ > window.head;
  const int64_t first = is_stale ? window.tail : std::max(head_, window.tail);
  is_ready_ = false;
  if (scattered_steps_ == 0 || window.head - first > scattered_steps_ * kRowsPerScatteredStep)
    return;
  if (window.head - first >= kLongRows) os::before_long_work();
  if (is_stale) {
    const size_t size = std::bit_ceil<uint64_t>(window.size());
    mask_ = -1;
    ahead_.resize(size);
    behind_.resize(size);
    mask_ = static_cast<int64_t>(size) - 1;
    generation_ = generation;
  }
  for (head_ = first; head_ < window.head; ++head_) {
    if ((head_ - first + 1) % kLongRows == 0) os::check_interrupt();
    const Link link = trail.link(head_);
    const bool is_near =
        link.previous >= std::max(window.tail, head_ - kEdge + 1) && link.previous < head_;
    const auto gap = static_cast<uint8_t>(is_near ? head_ - link.previous : kUnknown);
    ahead_[head_ & mask_] = link.is_last != 0 ? kEdge : kUnknown;
    behind_[head_ & mask_] = link.step == 0 && link.lacks_start == 0 ? kEdge : gap;
    if (is_near) ahead_[link.previous & mask_] = gap;
  }
  scattered_steps_ = 0;
  is_ready_ = true;
}

void Gaps::prefetch(int64_t id, int64_t rows_before, int64_t rows_after) const {
  constexpr int64_t kLineBytes = 64;
  constexpr int64_t kMostRows = 8 * kLineBytes;
  for (int64_t rows = 0; rows < std::min(rows_before, kMostRows); rows += kLineBytes)
    __builtin_prefetch(&behind_[(id - rows) & mask_]);
  for (int64_t rows = 0; rows < std::min(rows_after, kMostRows); rows += kLineBytes)
    __builtin_prefetch(&ahead_[(id + rows) & mask_]);
}

}  // namespace tdstore::core
