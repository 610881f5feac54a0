// The pieces that a handle has stored lately, by the hash of their decoded bytes.
#pragma once

#include <mutex>
#include <vector>

#include "store/session/segments.h"

namespace tdstore::core {

// A hit is only a candidate, whose bytes must be compared. Newer pieces push out older ones.
struct RecentPieces {
  struct Slot {
    uint64_t content_hash = 0;
    Place place{};
  };

  // The caller holds the mutex.
  Slot& slot(uint64_t content_hash) {
    constexpr size_t kSlots = size_t{1} << 17;  // a hundred times the frames of 256 environments
    if (slots.empty()) slots.resize(kSlots);
    return slots[content_hash % kSlots];
  }

  std::mutex mutex;
  std::vector<Slot> slots;
};

}  // namespace tdstore::core
