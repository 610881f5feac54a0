#include "store/session/segments.h"

#include <array>

#include "format/encoded.h"
#include "format/golden_ratio.h"

namespace tdstore::core {

std::vector<const std::byte*> Segments::find(const os::Directory& folder, int64_t generation,
                                             int64_t freed_below, std::span<const Place> places,
                                             std::vector<Bytes>& keep) {
  // Room to grow, since a new mapping starts with cold page tables.
  constexpr int64_t kSmallestMappingBytes = int64_t{32} << 20;
  const std::lock_guard lock(mutex_);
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
      const os::File file = folder.find_file(format::segment_file(place.segment));
      const int64_t size = file ? file.status().size : 0;
      if (end > size) continue;
      if (size > segment.mapped_bytes) {
        const int64_t bytes = std::max(4 * size, kSmallestMappingBytes);
        segment = {file.map(os::Access::read, 0, bytes), bytes};
      }
      segment.file_bytes = size;
    }
    if (std::exchange(segment.kept_by_call, calls_) != calls_) keep.push_back(segment.bytes);
    found[i] = segment.bytes.get() + place.offset;
  }
  return found;
}

}  // namespace tdstore::core
