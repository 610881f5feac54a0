#include "store/encoded/segments.h"

#include <array>

#include "format/encoded.h"
#include "format/golden_ratio.h"

namespace tdstore::core {

Segments::Bounds Segments::bounds(const Reading& reading) const {
  const Shared& words = reading.words<Shared>();
  return {words.freed_below.get(), {words.after_open.get() - 1, words.after_open.get()}};
}

int64_t Segments::rows_per_segment(int64_t capacity) {
  constexpr int64_t kSegmentsPerRing = 64;
  return std::max<int64_t>(capacity / kSegmentsPerRing, 1);
}

// How many rows back a segment may have begun, for a new row to share one of its pieces. That is
// far enough for several steps of every environment. It is near enough that a frame which never
// changes keeps only a small part of a ring's worth of dead pieces on disk.
int64_t Segments::reach() const {
  return std::clamp<int64_t>(ring_.slots() / 8, std::min<int64_t>(ring_.slots() / 2, 256), 1 << 18);
}

// A row refers to the segment that was open when it was written, or to one that began within its
// reach. So no row refers to an older segment than the rows within the reach of `tail` do.
int64_t Segments::oldest_in_use(const Window& window) const {
  int64_t oldest = window.tail;
  for (const Selection::Leaf& leaf : ring_.table()->whole().leaves) {
    if (leaf.coding == nullptr) continue;
    const std::byte* rows = leaf.column->data(window.extent());
    const int64_t stop =
        std::min(window.head, window.tail + (leaf.coding->is_shared ? reach() : 0) + 1);
    for (int64_t id = window.tail; id < stop; ++id) {
      const std::byte* row = rows + window.slot(id) * leaf.column->row_bytes();
      for (int64_t piece = 0; piece < leaf.coding->pieces; ++piece) {
        const auto* reference = reinterpret_cast<const format::Reference*>(
            row + piece * leaf.coding->reference_bytes());
        oldest = std::min(oldest, id - reference->rows_back);
      }
    }
  }
  return oldest;
}

void Segments::free_unused(int64_t earlier_head) noexcept {
  Shared& words = shared();
  const Window window = ring_.window();
  const int64_t period = rows_per_segment();
  if (window.size() > 0 && (window.tail == 0 || window.head / period == earlier_head / period))
    return;
  try {
    int64_t oldest = oldest_in_use(window);
    if (oldest <= words.removed_below.get()) return;
    const std::vector<int64_t> names = list({0, window.tail + 1});
    // The segment at `tail` stays in any case, so that damaged references cannot cost whole rows.
    if (window.size() > 0) oldest = std::min(oldest, names.empty() ? 0 : std::ranges::max(names));
    if (oldest > words.freed_below.get()) words.freed_below.set_before_writing(oldest);
    os::step("free: before the files");
    for (const int64_t segment : names) {
      if (segment < oldest) remove(segment);
    }
    words.removed_below.set(oldest);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the append has succeeded
  }
}

void Segments::sync(int64_t head, int64_t open_segment) {
  for_each_file([&](const os::File& file) { ring_.sync(file); },
                {shared().first_unsynced.get(), head});
  ring_.sync(ring_.home().folder);
  // Later rows write to that segment, or to one that they start.
  if (open_segment >= 0) shared().first_unsynced.set(std::min(open_segment, head));
}

}  // namespace tdstore::core
