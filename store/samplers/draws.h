// Random numbers for one batch.
#pragma once

#include <cstdint>

#include "format/golden_ratio.h"
#include "format/mix_bits.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// SplitMix64. Each batch has a stream of its own, so a sampler's state is a seed and a count.
class Draws {
 public:
  Draws(uint64_t seed, uint64_t batch)
      : state_(format::mix_bits(format::mix_bits(seed) + batch * format::kGoldenRatio)) {}
  static Draws for_batch(const SamplerState& state, const SamplerOptions& options) {
    return {state.seed + format::mix_bits(options.rank), state.batches};
  }

  // Scaling, unlike a remainder, needs no division. Its bias is at most count / 2^64.
  int64_t below(int64_t count) {
    return static_cast<int64_t>((static_cast<__uint128_t>(next()) * static_cast<uint64_t>(count)) >>
                                64);
  }
  double fraction() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  uint64_t next() { return format::mix_bits(state_ += format::kGoldenRatio); }

 private:
  uint64_t state_;
};

}  // namespace tdstore::core
