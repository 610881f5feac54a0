// Drawing batches from a store.
#pragma once

#include <iterator>
#include <optional>

#include "tdstore/core/sampler.h"
#include "tdstore/store.h"
#include "tdstore/subset.h"

namespace tdstore {

// Thread-safe, though calls take turns, and it survives fork. It does not keep its store open:
// after that closes, drawing throws ClosedError. With nothing to draw it throws EmptyError.
class Sampler {
 public:
  // `for (const TensorDict& batch : sampler)` runs to the end of the epoch or, with replacement,
  // for good.
  class Iterator {
   public:
    using value_type = TensorDict;
    using difference_type = std::ptrdiff_t;

    const TensorDict& operator*() const { return *batch_; }
    Iterator& operator++();
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Sampler;
    explicit Iterator(core::Sampler& engine) : engine_(&engine) { ++*this; }

    core::Sampler* engine_;
    std::optional<TensorDict> batch_;
  };

  Sampler(Sampler&&) noexcept = default;
  Sampler& operator=(Sampler&&) noexcept = default;
  virtual ~Sampler() = default;

  // Rolls over from one epoch to the next.
  TensorDict sample(std::optional<int64_t> batch_size = {});
  // The same, but it throws EmptyError if the store's rate limit allows no batch in time.
  TensorDict sample(std::optional<int64_t> batch_size, std::optional<Seconds> timeout);
  Iterator begin();
  std::default_sentinel_t end() const { return {}; }
  // Of the epoch that is under way or else the next. None with replacement.
  std::optional<int64_t> batches_per_epoch() const { return engine_.batches_per_epoch(); }

  int64_t batch_size() const { return batch_size_; }  // in rows or slices

  SamplerState state_dict() const { return engine_.state_dict(); }
  void load_state_dict(const SamplerState& state) { engine_.load_state_dict(state); }

 protected:
  template <class Kind>
  Sampler(const Store& store, int64_t size, const Kind& kind, const SamplerOptions& options)
      : engine_(store.engine_, size, kind, options), batch_size_(size) {}
  template <class Kind>
  Sampler(const Subset& subset, int64_t size, const Kind& kind, const SamplerOptions& options)
      : engine_(subset.engine(), size, kind, options), batch_size_(size) {}

 private:
  friend class Prefetcher;
  friend class WeightedSampler;
  core::Sampler engine_;
  int64_t batch_size_;
};

// One that can draw by priority.
class WeightedSampler : public Sampler {
 public:
  double alpha() const { return alpha_; }
  double beta() const { return engine_.beta(); }
  void set_beta(double beta) { engine_.set_beta(beta); }  // to anneal it

 protected:
  template <class Source, class Kind>
  WeightedSampler(const Source& source, int64_t size, const Kind& kind,
                  const SamplerOptions& options)
      : Sampler(source, size, kind, options), alpha_(kind.alpha) {}

 private:
  double alpha_;
};

// Each takes the options of its kind, and then those of every sampler:
//   UniformSampler(store, 256, {.replacement = false}, {.seed = 0})
//   UniformSampler(store, 64, {.windows = {{"image", {-1, 0}}}, .future = Future{{"image"}}})
//
// With a subset in place of the store, only its rows are drawn. Their windows, goals and slices may
// reach other rows of the episode.

struct UniformSampler : Sampler {
  UniformSampler(const Store& store, int64_t batch_size, const UniformOptions& uniform = {},
                 const SamplerOptions& options = {})
      : Sampler(store, batch_size, uniform, options) {}
  UniformSampler(const Subset& subset, int64_t batch_size, const UniformOptions& uniform = {},
                 const SamplerOptions& options = {})
      : Sampler(subset, batch_size, uniform, options) {}
};

struct PrioritizedSampler : WeightedSampler {
  PrioritizedSampler(const Store& store, int64_t batch_size,
                     const PrioritizedOptions& prioritized = {}, const SamplerOptions& options = {})
      : WeightedSampler(store, batch_size, prioritized, options) {}
  PrioritizedSampler(const Subset& subset, int64_t batch_size,
                     const PrioritizedOptions& prioritized = {}, const SamplerOptions& options = {})
      : WeightedSampler(subset, batch_size, prioritized, options) {}
};

struct SliceSampler : WeightedSampler {
  SliceSampler(const Store& store, int64_t num_slices, const SliceOptions& slices,
               const SamplerOptions& options = {})
      : WeightedSampler(store, num_slices, slices, options) {}
  SliceSampler(const Subset& subset, int64_t num_slices, const SliceOptions& slices,
               const SamplerOptions& options = {})
      : WeightedSampler(subset, num_slices, slices, options) {}
};

}  // namespace tdstore
