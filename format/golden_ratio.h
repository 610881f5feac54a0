// The multiplier of Fibonacci hashing.
#pragma once

#include <cstdint>

namespace tdstore::format {

// 2^64 divided by the golden ratio. It spreads consecutive numbers over all the high bits. Row
// checksums and priority cells depend on it, so it is part of the format.
inline constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;

}  // namespace tdstore::format
