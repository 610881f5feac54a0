// Checks on the numbers that callers pass.
#pragma once

#include "format/limits.h"
#include "format/shape.h"
#include "format/text.h"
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

// Each priority goes to all the ids under it, so its shape must lead theirs, trailing ones aside.
inline void check_priority_shape(std::span<const int64_t> ids, std::span<const int64_t> priority) {
  std::span<const int64_t> leading = priority;
  while (!leading.empty() && leading.back() == 1) leading = leading.first(leading.size() - 1);
  if (format::starts_with(ids, leading)) return;
  fail<ArgumentError>(
      "priority has shape {}, and the ids {}; give one for each id, or reduce them first",
      shape_text(priority), shape_text(ids));
}

inline void check_timeout(std::optional<Seconds> timeout, std::string_view name) {
  if (timeout && !(timeout->count() >= 0))
    fail<ArgumentError>("{} must be zero or more seconds, but is {}", name, timeout->count());
}

}  // namespace tdstore::core
