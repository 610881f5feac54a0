// Uniform sampling without replacement.
#pragma once

#include "store/samplers/candidates.h"
#include "store/samplers/epoch_order.h"
#include "store/samplers/row_planner.h"

namespace tdstore::core {

// A view on a sampler for one call. Its progress is all in `state`.
//
// An epoch of a subset covers the rows that were members at its start. `frozen` holds them, and the
// state has their digest. After a state is loaded `frozen` is empty, and the next call fills it
// with the present members among the epoch's ids. If their digest is another, it begins a new
// epoch.
class Epochs {
 public:
  Epochs(Session& session, SamplerState& state, const UniformOptions& uniform,
         const SamplerOptions& options, int64_t batch_size, Members* members,
         std::optional<IdSet>& frozen);

  // Starts one over the rows that can be drawn, unless one is under way. Throws EmptyError if it
  // has no batch. Returns whether it started one.
  bool begin();
  // None, with the epoch over, if it has no batch left.
  std::optional<Batch> next(RowFormat& format, const Allocator& allocator);
  int64_t batch_count() const;
  // See Sampler::read_encoded.
  Batch read(RowFormat& format, std::span<const int64_t> ids, Draws draws,
             std::vector<int64_t>& kept);

 private:
  void resume();
  void end();
  // What the order permutes: ids, or positions among the frozen members.
  IdRange places() const;
  int64_t count_batches(const EpochOrder& order) const;

  Session& session_;
  SamplerState& state_;
  const UniformOptions& uniform_;
  const SamplerOptions& options_;
  int64_t batch_size_;
  Members* members_;  // null without a subset or hiding
  std::optional<IdSet>& frozen_;
};

}  // namespace tdstore::core
