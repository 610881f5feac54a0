// Each throws ArgumentError, naming the option.
#pragma once

#include "tdstore/sampling.h"

namespace tdstore::core {

void check_options(const UniformOptions& uniform, int64_t batch_size);
void check_options(const PrioritizedOptions& prioritized, int64_t batch_size);
void check_options(const SliceOptions& slices, int64_t num_slices);
void check_options(const SamplerOptions& options);
void check_beta(double beta);
void check_state(const SamplerState& state);

}  // namespace tdstore::core
