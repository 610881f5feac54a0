// Drawing batches in the background, and moving them to a device. For CUDA, link
// tdstore::libtorch_cuda.
#pragma once

#include <functional>
#include <iterator>
#include <memory>
#include <optional>

#include "tdstore/consumer.h"
#include "tdstore/samplers.h"

namespace tdstore {

struct PrefetchOptions {
  // Where the batches go, with their dtypes unchanged. None leaves them where they are.
  std::optional<at::Device> device{};
  // How many batches are drawn ahead.
  int64_t depth = 2;
};

// Gives the next batch, or nothing at the end. It runs on the background thread.
using BatchSource = std::function<std::optional<TensorDict>()>;

// One pass over a source. Its thread starts at the first request, and does not survive fork. One
// thread at a time may use it.
class Prefetcher {
 public:
  class Iterator {
   public:
    using value_type = TensorDict;
    using difference_type = std::ptrdiff_t;

    const TensorDict& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_ = owner_->next();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Prefetcher;
    explicit Iterator(Prefetcher& owner) : owner_(&owner) { ++*this; }

    Prefetcher* owner_;
    std::optional<TensorDict> batch_;
  };

  Prefetcher(Prefetcher&&) noexcept;
  Prefetcher& operator=(Prefetcher&&) noexcept;
  ~Prefetcher();

  // The batch is ready for the stream that is current. Throws what the source threw, in its turn.
  // After that, the source's end or `close`, it gives nothing.
  std::optional<TensorDict> next();
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  // The sampler's state just after the last batch that was handed out. Save this one: the sampler's
  // own is ahead. Throws ArgumentError for any other source.
  SamplerState state_dict() const;

  // Waits for the draw that is under way, and drops the batches that were drawn ahead. So does the
  // destructor.
  void close();

 private:
  class Impl;
  friend Prefetcher prefetch(Sampler& sampler, const PrefetchOptions& options);
  friend Prefetcher prefetch(Consumer& consumer, const PrefetchOptions& options);
  friend Prefetcher prefetch(BatchSource source, const PrefetchOptions& options);
  explicit Prefetcher(std::unique_ptr<Impl> impl);

  std::unique_ptr<Impl> impl_;
};

// All throw ArgumentError for a device that is absent.

// To the end of the epoch or, with replacement, for good. The sampler must stay where it is
// until the result is closed.
Prefetcher prefetch(Sampler& sampler, const PrefetchOptions& options = {});
// The consumer acknowledges only the batches that the caller has moved past, and those that were
// drawn ahead go back to its name at the end. It too must stay where it is.
Prefetcher prefetch(Consumer& consumer, const PrefetchOptions& options = {});
Prefetcher prefetch(BatchSource source, const PrefetchOptions& options = {});

}  // namespace tdstore
