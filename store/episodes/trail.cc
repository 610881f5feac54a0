#include "store/episodes/trail.h"

#include <algorithm>
#include <numeric>

#include "store/episodes/episodes.h"
#include "store/os/pages.h"

namespace tdstore::core {
namespace {

constexpr int64_t kMostPrefetchedSteps = 16;

}  // namespace

Trail::Trail(Episodes& episodes, const Reading& reading)
    : episodes_(episodes), reading_(reading), window_(reading.window()), slot_(window_) {
  const Window& window = window_;
  if (episodes.ring_.home().is_foreign()) {
    const ForeignLinks& foreign = episodes.foreign_links();
    links_ = foreign.links.data();
    successors_ = foreign.successors.data();
  } else {
    const WholeTable& table = episodes.ring_.table_or_fail().whole();
    links_ = reinterpret_cast<const Link*>(table.links->data(window.extent()));
    successors_ = reinterpret_cast<const int64_t*>(table.successors->data(window.extent()));
  }
  const int64_t newest = window.head - 1;
  if (const int64_t previous = link(newest).previous; previous >= window.tail && previous < newest)
    gap_ = newest - previous;
}

Ring& Trail::ring() const { return episodes_.ring_; }

int64_t Trail::successor(int64_t id) const {
  return __atomic_load_n(successors_ + slot_(id), __ATOMIC_RELAXED);
}

inline void Trail::prefetch_link(int64_t id) const {
  const Link* link = links_ + slot_(std::min(id, window_.head - 1));
  __builtin_prefetch(link, 0, 2);
  __builtin_prefetch(reinterpret_cast<const char*>(link + 1) - 1, 0, 2);
  asm volatile("");  // to GCC a function that only prefetches has no effect
}

void Trail::prefetch(int64_t id, int64_t steps) const {
  constexpr int64_t kMostColdRows = 4096;
  if (episodes_.ring_.paging().is_in_doubt()) {
    const int64_t rows = steps < window_.size() / gap_ ? steps * gap_ + 1 : window_.size();
    const int64_t count =
        std::min(window_.run_from(id, window_.head), std::min(rows, kMostColdRows));
    os::ask_for_pages(std::as_bytes(std::span(links_ + slot_(id), count)));
  }
  if (gap_ == 1) {
    prefetch_link(id + steps);
  } else {
    for (int64_t i = 0; i <= std::min(steps, kMostPrefetchedSteps); ++i)
      prefetch_link(id + i * gap_);
  }
}

void Trail::prefetch_links(std::span<const int64_t> ids) const {
  if (episodes_.ring_.paging().is_in_doubt()) {
    for (const int64_t id : ids) prefetch(std::min(id, window_.head - 1), 0);
  }
  for (const int64_t id : ids) prefetch_link(id);
}

void Trail::prefetch_around(int64_t id, int64_t before, int64_t after) const {
  prefetch(id, after);
  if (gap_ == 1) {
    prefetch_link(std::max(id - before, window_.tail));
  } else {
    for (int64_t i = 1; i <= std::min(before, kMostPrefetchedSteps); ++i)
      prefetch_link(std::max(id - i * gap_, window_.tail));
  }
}

bool Trail::is_at(int64_t id, int64_t episode, int64_t step) const {
  if (id < window_.tail || id >= window_.head) return false;
  const Link found = link(id);
  return found.episode == episode && std::cmp_equal(uint64_t{found.step}, step);
}

bool Trail::are_consecutive(int64_t first, int64_t last) const {
  if (first < window_.tail || last >= window_.head) return false;
  const Link found = link(last);
  const int64_t first_step = static_cast<int64_t>(found.step) - (last - first);
  // One link is enough where the episode has no gap from its start to there.
  return first_step >= 0 &&
         (found.episode == first - first_step || is_at(first, found.episode, first_step));
}

bool Trail::is_start(int64_t id) const {
  const Link found = link(id);
  return found.step == 0 && found.lacks_start == 0;
}

int64_t Trail::next(int64_t id) {
  const auto points_back = [&](int64_t row) {
    return row > id && row < window_.head && link(row).previous == id;
  };
  if (points_back(id + gap_)) return id + gap_;
  if (link(id).is_last != 0) return kNoRow;
  const int64_t found = points_back(id + 1) ? id + 1 : successor(id);
  if (!points_back(found)) return kNoRow;
  gap_ = found - id;
  return found;
}

int64_t Trail::jump(int64_t id, int64_t steps) const {
  const Link from = link(id);
  const int64_t step = static_cast<int64_t>(from.step) + steps;
  const bool has_previous = from.previous >= window_.tail && from.previous < id;
  const int64_t gap = steps < 0 && has_previous ? id - from.previous : gap_;
  if (gap <= window_.size() / std::abs(steps) && is_at(id + steps * gap, from.episode, step))
    return id + steps * gap;
  return steps > 0 && is_at(id + steps, from.episode, step) ? id + steps : kNoRow;
}

int64_t Trail::ahead(int64_t id, int64_t steps) {
  if (steps >= window_.head - id) return kNoRow;
  if (const int64_t row = steps > 1 ? jump(id, steps) : kNoRow; row != kNoRow) return row;
  for (; steps > 0 && id != kNoRow; --steps) id = next(id);
  return id;
}

int64_t Trail::behind(int64_t id, int64_t steps) const {
  if (static_cast<int64_t>(link(id).step) < steps) return kNoRow;
  if (const int64_t row = steps > 1 ? jump(id, -steps) : kNoRow; row != kNoRow) return row;
  for (; steps > 0; --steps) {
    const int64_t previous = link(id).previous;
    if (previous < window_.tail || previous >= id) return kNoRow;
    id = previous;
  }
  return id;
}

int64_t Trail::follow(int64_t id, int64_t stride, std::span<int64_t> out) {
  const int64_t count = std::ssize(out);
  if (gap_ == 1 && are_consecutive(id, id + (count - 1) * stride)) {
    for (int64_t i = 0; i < count; ++i) out[i] = id + i * stride;
    return count;
  }
  out[0] = id;
  for (int64_t i = 1; i < count; ++i) {
    out[i] = ahead(out[i - 1], stride);
    if (out[i] == kNoRow) return i;
  }
  return count;
}

bool Trail::is_writer_gone(uint32_t writer) {
  for (const auto& [known, is_gone] : writers_gone_) {
    if (known == writer) return is_gone;
  }
  return writers_gone_.emplace_back(writer, episodes_.is_writer_gone(writer)).second;
}

// The writer may have added a successor after this window was noted, and left since. So the look
// at its lock comes first, and then one at the present window.
bool Trail::is_end(int64_t id) {
  const Link found = link(id);
  if (found.is_last != 0 || successor(id) == format::end_mark(id)) return true;
  if (!is_writer_gone(found.writer)) return false;
  const Reading later(episodes_.ring_);
  const Window& now = later.window();
  return now.head == window_.head ||
         (id >= now.tail && id < now.head && Trail(episodes_, later).next(id) == kNoRow);
}

}  // namespace tdstore::core
