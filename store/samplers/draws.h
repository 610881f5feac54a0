// Random numbers for one batch.
#pragma once

#include <cstdint>

#include "format/golden_ratio.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// SplitMix64. Each batch has a stream of its own, so a sampler's state is a seed and a count.
class Draws {
 public:
  Draws(uint64_t seed, uint64_t batch) : state_(mix(mix(seed) + batch * format::kGoldenRatio)) {}
  static Draws for_batch(const SamplerState& state, const SamplerOptions& options) {
    return {state.seed + mix(options.rank), state.batches};
  }

  // Scaling, unlike a remainder, needs no division. Its bias is at most count / 2^64.
  int64_t below(int64_t count) {
    return static_cast<int64_t>((static_cast<__uint128_t>(next()) * static_cast<uint64_t>(count)) >>
                                64);
  }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  uint64_t next() { return mix(state_ += format::kGoldenRatio); }

  static uint64_t mix(uint64_t bits) {
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
    return bits ^ (bits >> 31);
  }

 private:
  uint64_t state_;
};

}  // namespace tdstore::core
