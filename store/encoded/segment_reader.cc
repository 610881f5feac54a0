#include "store/encoded/segment_reader.h"

#include "format/golden_ratio.h"

namespace tdstore::core {

std::vector<const std::byte*> SegmentReader::find(const Reading& reading,
                                                  std::span<const Place> places,
                                                  std::vector<Bytes>& keep) {
  // An open segment gets room to grow, because a new mapping starts with cold page tables.
  constexpr int64_t kSmallestRoomBytes = int64_t{256} << 10;
  const int64_t generation = reading.generation();
  const auto [freed_below, open] = bounds(reading);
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
      const os::File file = home_.folder.find_file(file_name(place.segment));
      const int64_t size = file ? file.status().size : 0;
      if (end > size) continue;
      if (size > segment.mapped_bytes) {
        const bool may_grow = place.segment >= open.start && place.segment < open.stop;
        const int64_t bytes = may_grow ? std::max(4 * size, kSmallestRoomBytes) : size;
        segment = {file.map(os::Access::read, 0, bytes), bytes};
      }
      segment.file_bytes = size;
    }
    if (std::exchange(segment.kept_by_call, calls_) != calls_) keep.push_back(segment.bytes);
    found[i] = segment.bytes.get() + place.offset;
  }
  return found;
}

std::vector<int64_t> SegmentReader::list(IdRange names) const {
  std::vector<int64_t> found;
  for (const std::string& name : home_.folder.list()) {
    if (!name.starts_with(prefix_)) continue;
    const std::optional<int64_t> segment =
        format::parse_segment_file(std::string_view(name).substr(prefix_.size()));
    if (segment && *segment >= names.start && *segment < names.stop) found.push_back(*segment);
  }
  return found;
}

void SegmentReader::for_each_file(const std::function<void(const os::File&)>& visit,
                                  IdRange names) const {
  for (const int64_t segment : list(names)) {
    if (const os::File file = home_.folder.find_file(file_name(segment), true)) visit(file);
  }
}

void SegmentReader::remove(int64_t segment) const {
  const std::string name = file_name(segment);
  if (const os::File file = home_.folder.find_file(name, true)) file.release_blocks();
  home_.folder.remove(name);
}

}  // namespace tdstore::core
