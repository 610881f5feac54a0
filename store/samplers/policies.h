// The ways to draw with replacement. The options have been checked.
#pragma once

#include <memory>

#include "store/samplers/policy.h"

namespace tdstore::core {

std::unique_ptr<Policy> uniform_policy(Session& session, const UniformOptions& uniform,
                                       const SamplerOptions& options);
std::unique_ptr<Policy> prioritized_policy(Session& session, const PrioritizedOptions& prioritized,
                                           const SamplerOptions& options);
std::unique_ptr<Policy> slice_policy(Session& session, const SliceOptions& slices,
                                     const SamplerOptions& options);

// Store::sample, which draws from the session's own stream. Thread-safe.
Batch sample_uniform(Session& session, int64_t rows, const SampleOptions& options);

}  // namespace tdstore::core
