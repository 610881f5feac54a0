// The ways to draw with replacement. The options have been checked. A policy borrows the
// `members` of its subset, which are null for a whole store that has never hidden a row.
#pragma once

#include <memory>

#include "store/samplers/policy.h"

namespace tdstore::core {

std::unique_ptr<Policy> uniform_policy(Session& session, const UniformOptions& uniform,
                                       const SamplerOptions& options, Members* members);
std::unique_ptr<Policy> prioritized_policy(Session& session, const PrioritizedOptions& prioritized,
                                           const SamplerOptions& options, Members* members);
std::unique_ptr<Policy> slice_policy(Session& session, const SliceOptions& slices,
                                     const SamplerOptions& options, Members* members);

Mass uniform_mass(Session& session, Members* members);

// Store::sample, which draws from the session's own stream. Thread-safe without `members`.
Batch sample_uniform(Session& session, int64_t rows, const SampleOptions& options,
                     Members* members = nullptr);

}  // namespace tdstore::core
