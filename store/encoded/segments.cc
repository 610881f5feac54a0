#include "store/encoded/segments.h"

#include <array>

#include "format/encoded.h"
#include "format/golden_ratio.h"

namespace tdstore::core {

std::vector<const std::byte*> Segments::find(const Reading& reading, std::span<const Place> places,
                                             std::vector<Bytes>& keep) {
  // The open segment gets room to grow, because a new mapping starts with cold page tables.
  constexpr int64_t kSmallestRoomBytes = int64_t{256} << 10;
  const int64_t open = reading.words<Shared>().after_open.get() - 1;
  const int64_t generation = reading.generation();
  const int64_t freed_below = reading.words<Shared>().freed_below.get();
  const std::lock_guard lock(mutex_);
  // In another generation, a name may belong to another file.
  const bool is_same = std::exchange(generation_, generation) == generation;
  mapped_.erase(mapped_.begin(), is_same ? mapped_.lower_bound(freed_below) : mapped_.end());
  ++calls_;
  std::vector<const std::byte*> found(places.size());
  // Searching the map for each piece is slow beside copying a small one.
  std::array<std::pair<const int64_t, Mapped>*, 256> recent{};
  for (size_t i = 0; i < places.size(); ++i) {
    const Place& place = places[i];
    if (place.size == 0 || place.segment < freed_below) continue;
    auto*& known = recent[static_cast<uint64_t>(place.segment) * format::kGoldenRatio >> 56];
    if (known == nullptr || known->first != place.segment)
      known = &*mapped_.try_emplace(place.segment).first;
    Mapped& segment = known->second;
    const int64_t end = place.offset + place.size;
    if (end > segment.file_bytes) {
      const os::File file = ring_.home().folder.find_file(format::segment_file(place.segment));
      const int64_t size = file ? file.status().size : 0;
      if (end > size) continue;
      if (size > segment.mapped_bytes) {
        const int64_t bytes = place.segment == open ? std::max(4 * size, kSmallestRoomBytes) : size;
        segment = {file.map(os::Access::read, 0, bytes), bytes};
      }
      segment.file_bytes = size;
    }
    if (std::exchange(segment.kept_by_call, calls_) != calls_) keep.push_back(segment.bytes);
    found[i] = segment.bytes.get() + place.offset;
  }
  return found;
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

std::vector<int64_t> Segments::list(IdRange names) const {
  std::vector<int64_t> found;
  for (const std::string& name : ring_.home().folder.list()) {
    const std::optional<int64_t> segment = format::parse_segment_file(name);
    if (segment && *segment >= names.start && *segment < names.stop) found.push_back(*segment);
  }
  return found;
}

void Segments::for_each_file(const std::function<void(const os::File&)>& visit,
                             IdRange names) const {
  for (const int64_t segment : list(names)) {
    if (const os::File file = ring_.home().folder.find_file(format::segment_file(segment), true))
      visit(file);
  }
}

// Another process may have a segment mapped, which would keep its blocks after its removal. So the
// blocks are given back first. That process then reads zeros, in rows that it will find evicted.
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
    const os::Directory& folder = ring_.home().folder;
    for (const int64_t segment : names) {
      if (segment >= oldest) continue;
      const std::string name = format::segment_file(segment);
      if (const os::File file = folder.find_file(name, true)) file.release_blocks();
      folder.remove(name);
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
