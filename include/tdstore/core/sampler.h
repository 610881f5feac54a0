// The engine's samplers. tdstore::Sampler and the Python package wrap them.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <atomic>
#include <limits>
#include <memory>
#include <optional>

#include "tdstore/core/store.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// How much a sampler has to draw from. Draws over several stores are split by these.
struct Mass {
  double total = 0;  // rows, valid starts, episodes, or the sum of q
  double smallest = std::numeric_limits<double>::infinity();  // min q, even of rows not drawn
};

// Thread-safe, though calls take turns, and it survives fork. It does not keep its store open:
// after that closes, drawing throws ClosedError. With nothing to draw it throws EmptyError.
class Sampler {
 public:
  Sampler(const Store& store, int64_t batch_size, const UniformOptions& uniform,
          const SamplerOptions& options = {});
  Sampler(const Store& store, int64_t batch_size, const PrioritizedOptions& prioritized,
          const SamplerOptions& options = {});
  Sampler(const Store& store, int64_t num_slices, const SliceOptions& slices,
          const SamplerOptions& options = {});
  // These draw only the subset's rows. Windows, goals and slices may reach other rows from there.
  Sampler(const Subset& subset, int64_t batch_size, const UniformOptions& uniform,
          const SamplerOptions& options = {});
  Sampler(const Subset& subset, int64_t batch_size, const PrioritizedOptions& prioritized,
          const SamplerOptions& options = {});
  Sampler(const Subset& subset, int64_t num_slices, const SliceOptions& slices,
          const SamplerOptions& options = {});
  Sampler(Sampler&&) noexcept;
  Sampler& operator=(Sampler&&) noexcept;
  ~Sampler();

  // Rolls over from one epoch to the next. `timeout` is for a rate limit.
  Batch sample(std::optional<int64_t> batch_size = {}, std::optional<Seconds> timeout = {});

  // Iteration: `begin_epoch` does nothing in the middle of one, and `next` gives nothing after its
  // last batch. With replacement there is no last batch, unless a rate limit allows no more in a
  // finished store. Both stop waiting for that limit once `is_stopped` is set.
  void begin_epoch(const std::atomic<bool>* is_stopped = nullptr);
  std::optional<Batch> next(const Allocator& allocator = {},
                            const std::atomic<bool>* is_stopped = nullptr);
  // Of the epoch that is under way or else the next. None with replacement.
  std::optional<int64_t> batches_per_epoch() const;

  // These serve a caller that joins the batches of several stores. They leave the state alone, and
  // JPEG and zstd frames encoded. Each throws ArgumentError for the wrong kind of sampler.
  //
  // With replacement: a batch with weights for a beta of 1, and the share of mass() that is not in
  // rows which n_step or windows would skip. That share is an estimate if there are many rows.
  Batch sample_encoded(int64_t count, uint64_t seed);
  double usable_share(uint64_t seed) const;
  // Without: the items of these rows, less those that an epoch would skip. `kept` receives their
  // positions in `ids`.
  Batch read_encoded(std::span<const int64_t> ids, uint64_t seed, std::vector<int64_t>& kept);

  double beta() const;
  void set_beta(double beta);
  Mass mass() const;

  SamplerState state_dict() const;
  void load_state_dict(const SamplerState& state);

  // The store's, for a caller that has only the sampler.
  std::vector<std::string> take_warnings() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tdstore::core
