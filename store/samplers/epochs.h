// Uniform sampling without replacement.
#pragma once

#include "store/samplers/epoch_order.h"
#include "store/samplers/row_planner.h"

namespace tdstore::core {

// A view on a sampler for one call. Its progress is all in `state`.
struct Epochs {
  // Starts one over the live rows, unless one is under way. Throws EmptyError if it has no batch.
  void begin();
  // None, with the epoch over, if it has no batch left.
  std::optional<Batch> next(const RowFormat& format, const Allocator& allocator);
  int64_t batch_count() const;

  Session& session;
  SamplerState& state;
  const UniformOptions& uniform;
  const SamplerOptions& options;
  int64_t batch_size;
};

}  // namespace tdstore::core
