// What a store keeps for each row beside its keys: a link, a successor and a priority. See
// spec/store.md.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>

#include "format/golden_ratio.h"

namespace tdstore::format {

inline constexpr int64_t kNoRow = -1;
inline constexpr int64_t kMaxStep = (int64_t{1} << 39) - 1;
inline constexpr uint32_t kWriterNumbers = uint32_t{1} << 23;

// A row's place in its episode, written once with the row.
struct Link {
  int64_t episode;   // the id of the episode's first row
  int64_t previous;  // kNoRow at step 0
  uint64_t step : 39;
  uint64_t writer : 23;  // the handle that wrote it, which alone could continue it
  uint64_t is_last : 1;
  uint64_t lacks_start : 1;  // steps before step 0 were lost before the row was linked
};
static_assert(sizeof(Link) == 24);

// The successor of the row that end_episode() made the last.
inline int64_t end_mark(int64_t id) { return ~id; }

// A priority changes in place, by one store, so it carries its own check. That also ties it to its
// row, so that another row's in the same slot does not pass for it.
inline uint64_t priority_cell(int64_t id, float priority) {
  const auto bits = std::bit_cast<uint32_t>(priority);
  const auto row = static_cast<uint32_t>((static_cast<uint64_t>(id + 1) * kGoldenRatio) >> 32);
  return uint64_t{(bits * 0x85EBCA6BU) ^ (row | 1U)} << 32 | bits;
}

inline std::optional<float> parse_priority_cell(int64_t id, uint64_t cell) {
  constexpr uint32_t kInfinity = 0x7F800000;
  const auto bits = static_cast<uint32_t>(cell);
  const auto priority = std::bit_cast<float>(bits);
  if (bits >= kInfinity || cell != priority_cell(id, priority)) return std::nullopt;
  return priority;
}

}  // namespace tdstore::format
