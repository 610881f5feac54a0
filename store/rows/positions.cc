#include "store/rows/positions.h"

#include "format/text.h"

namespace tdstore::core {

Stride resolve(const Slice& slice, int64_t size) {
  if (slice.step == 0) fail<ArgumentError>("a slice's step cannot be zero");
  const bool is_forward = slice.step > 0;
  const int64_t lowest = is_forward ? 0 : -1;
  const int64_t highest = is_forward ? size : size - 1;
  const auto bound = [&](std::optional<int64_t> end, int64_t otherwise) {
    return end ? std::clamp(*end < 0 ? *end + size : *end, lowest, highest) : otherwise;
  };
  const int64_t start = bound(slice.start, is_forward ? lowest : highest);
  const int64_t stop = bound(slice.stop, is_forward ? highest : lowest);
  const int64_t step = std::clamp(slice.step, -format::kMaxRows, format::kMaxRows);
  const int64_t distance = is_forward ? stop - start : start - stop;
  return {start, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, step};
}

int64_t id_at(const format::Window& window, int64_t position) {
  if (position < -window.size() || position >= window.size())
    fail<OutOfRangeError>("position {} is out of range for {} rows", position, window.size());
  return position + (position < 0 ? window.head : window.tail);
}

}  // namespace tdstore::core
