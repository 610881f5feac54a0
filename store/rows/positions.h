// Positions count from the oldest live row, or from the newest if they are negative.
#pragma once

#include "format/commit_record.h"

namespace tdstore::core {

// `count` positions, from `start`, `step` apart.
struct Stride {
  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
};

// As Python does for a sequence of this size.
Stride resolve(const Slice& slice, int64_t size);
// Throws OutOfRangeError.
int64_t id_at(const format::Window& window, int64_t position);

}  // namespace tdstore::core
