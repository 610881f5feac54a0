// Checks on the numbers that callers pass.
#pragma once

#include "format/limits.h"
#include "format/shape.h"
#include "format/text.h"
#include "store/os/pages.h"
#include "tdstore/options.h"

namespace tdstore::core {

// None becomes the capacity that stands for a growing store.
inline int64_t checked_capacity(std::optional<int64_t> capacity) {
  if (capacity && (*capacity < 1 || *capacity >= format::kMaxRows)) {
    fail<ArgumentError>(
        "capacity must be from 1 to 2^55 - 1, or none for a store that grows, but is {}",
        *capacity);
  }
  return capacity.value_or(format::kMaxRows);
}

// Whether a copy of a tensor can be made. An expanded one takes no memory until then.
inline bool fits_memory(double bytes) {
  constexpr double kSurelyFits = 1 << 28;  // asking the system is slow
  return bytes <= kSurelyFits || bytes <= static_cast<double>(os::memory_bytes());
}

inline void check_timeout(std::optional<Seconds> timeout, std::string_view name) {
  if (timeout && !(timeout->count() >= 0))
    fail<ArgumentError>("{} must be zero or more seconds, but is {}", name, timeout->count());
}

}  // namespace tdstore::core
