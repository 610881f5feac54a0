// The finalizer of SplitMix64.
#pragma once

#include <cstdint>

namespace tdstore::format {

// Each bit of the result depends on every bit given. Splits and saved sampler states depend on it,
// so it must never change.
constexpr uint64_t mix_bits(uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

}  // namespace tdstore::format
