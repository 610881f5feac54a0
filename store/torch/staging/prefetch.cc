#include "tdstore/prefetch.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "format/limits.h"
#include "format/text.h"
#include "store/os/process.h"
#include "store/torch/convert.h"
#include "store/torch/staging/stager.h"

namespace tdstore {

class Prefetcher::Impl {
 public:
  Impl(Sampler* sampler, Consumer* consumer, BatchSource source, const PrefetchOptions& options)
      : sampler_(sampler != nullptr ? &sampler->engine_ : nullptr),
        consumer_(consumer != nullptr ? &consumer->engine_ : nullptr),
        source_(std::move(source)),
        options_(options) {
    if (options.depth < 1 || options.depth > format::kMaxPrefetchDepth) {
      fail<ArgumentError>("depth must be from 1 to {}, not {}", format::kMaxPrefetchDepth,
                          options.depth);
    }
    if (options.device) check_present(*options.device);
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() { close(); }

  std::optional<TensorDict> next() {
    if (is_closed_) return std::nullopt;
    if (!shared_) start();
    if (is_forked()) {
      fail<ClosedError>(
          "this prefetch runs in process {}, and its thread did not survive the fork; call "
          "prefetch again here",
          pid_);
    }
    if (consumer_ != nullptr && consumer_->options().auto_ack) consumer_->ack();
    std::unique_lock lock(shared_->mutex);
    shared_->changed.wait(lock, [&] { return !shared_->ready.empty(); });
    const Drawn drawn = std::move(shared_->ready.front());
    shared_->ready.pop_front();
    lock.unlock();
    shared_->changed.notify_one();
    if (!drawn.staged) {
      put_back(drawn);
      close();
      if (drawn.error) std::rethrow_exception(drawn.error);
      return std::nullopt;
    }
    state_ = drawn.state;
    TensorDict batch = drawn.staged->receive();
    if (consumer_ != nullptr) consumer_->hand_over(drawn.ids);
    return batch;
  }

  SamplerState state_dict() const {
    if (sampler_ == nullptr)
      fail<ArgumentError>("only a sampler's state is kept, and this source is none");
    return state_ ? *state_ : sampler_->state_dict();
  }

  void close() {
    is_closed_ = true;
    // A fork has the thread's memory and locks without the thread, and can only leave them alone.
    if (is_forked()) std::ignore = shared_.release();
    if (!shared_) return;
    {
      const std::lock_guard lock(shared_->mutex);
      shared_->is_stopped = true;
    }
    shared_->changed.notify_one();
    shared_->thread.join();
    const std::unique_ptr<Shared> stopped = std::move(shared_);
    for (const Drawn& drawn : stopped->ready) put_back(drawn);
  }

 private:
  struct Drawn {
    std::optional<Staged> staged{};  // none at the end
    std::optional<SamplerState> state{};
    std::exception_ptr error{};
    std::vector<int64_t> ids{};  // of a consumer's batch
  };

  struct Shared {
    std::mutex mutex;
    std::condition_variable changed;
    std::deque<Drawn> ready;
    std::atomic<bool> is_stopped{false};
    std::vector<int64_t> taken_ids;  // of the draw that is under way, which only the thread uses
    std::thread thread;
  };

  bool is_forked() const { return shared_ && pid_ != os::process_id(); }

  void put_back(const Drawn& drawn) const noexcept {
    try {
      if (!drawn.ids.empty()) consumer_->put_back(drawn.ids);
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): they go when it closes
    }
  }

  std::optional<SamplerState> sampler_state() const {
    return sampler_ != nullptr ? std::optional(sampler_->state_dict()) : std::nullopt;
  }

  void start() {
    std::optional<at::Device>& device = options_.device;
    if (device && is_accelerator(*device) && !device->has_index())
      device = c10::impl::getDeviceGuardImpl(device->type())->getDevice();
    state_ = sampler_state();
    pid_ = os::process_id();
    auto shared = std::make_unique<Shared>();
    shared->thread = std::thread([this, &shared = *shared] {
      try {
        serve(shared);
      } catch (...) {
        deliver(shared, {.error = std::current_exception()});
      }
    });
    shared_ = std::move(shared);
  }

  void serve(Shared& shared) const {
    std::optional<Stager> stager;
    if (options_.device && is_accelerator(*options_.device)) stager.emplace(*options_.device);
    if (sampler_ != nullptr) sampler_->begin_epoch(&shared.is_stopped);
    for (bool has_more = true; has_more && wait_for_room(shared);) {
      std::optional<Staged> staged =
          stager ? stager->stage([&](core::Arena& arena) { return draw(shared, std::ref(arena)); })
                 : draw_unstaged(shared);
      has_more = staged.has_value();
      deliver(shared, {std::move(staged), sampler_state()});
    }
  }

  std::optional<TensorDict> draw(Shared& shared, const core::Allocator& allocator) const {
    if (consumer_ != nullptr) {
      std::optional<core::Taken> taken =
          consumer_->take({.ahead_until = &shared.is_stopped, .allocator = allocator});
      if (!taken) return std::nullopt;
      shared.taken_ids = std::move(taken->ids);
      return from_batch(taken->batch);
    }
    if (sampler_ == nullptr) return source_();
    const std::optional<core::Batch> batch = sampler_->next(allocator, &shared.is_stopped);
    return batch ? std::optional(from_batch(*batch)) : std::nullopt;
  }

  std::optional<Staged> draw_unstaged(Shared& shared) const {
    const std::optional<TensorDict> batch = draw(shared, {});
    if (!batch) return std::nullopt;
    return Staged{options_.device ? batch->to(*options_.device) : *batch};
  }

  // False once stopped.
  bool wait_for_room(Shared& shared) const {
    std::unique_lock lock(shared.mutex);
    shared.changed.wait(
        lock, [&] { return shared.is_stopped || std::ssize(shared.ready) < options_.depth; });
    return !shared.is_stopped;
  }

  static void deliver(Shared& shared, Drawn drawn) {
    drawn.ids = std::exchange(shared.taken_ids, {});
    {
      const std::lock_guard lock(shared.mutex);
      shared.ready.push_back(std::move(drawn));
    }
    shared.changed.notify_one();
  }

  // One of these three is set.
  core::Sampler* sampler_;
  core::Consumer* consumer_;
  BatchSource source_;
  PrefetchOptions options_;
  std::optional<SamplerState> state_;
  bool is_closed_ = false;
  int pid_ = 0;
  std::unique_ptr<Shared> shared_;  // while the thread runs
};

Prefetcher::Prefetcher(std::unique_ptr<Impl> impl) : impl_(std::move(impl)) {}
Prefetcher::Prefetcher(Prefetcher&&) noexcept = default;
Prefetcher& Prefetcher::operator=(Prefetcher&&) noexcept = default;
Prefetcher::~Prefetcher() = default;

std::optional<TensorDict> Prefetcher::next() { return impl_->next(); }
SamplerState Prefetcher::state_dict() const { return impl_->state_dict(); }
void Prefetcher::close() { impl_->close(); }

Prefetcher prefetch(Sampler& sampler, const PrefetchOptions& options) {
  return Prefetcher(std::make_unique<Prefetcher::Impl>(&sampler, nullptr, nullptr, options));
}

Prefetcher prefetch(Consumer& consumer, const PrefetchOptions& options) {
  return Prefetcher(std::make_unique<Prefetcher::Impl>(nullptr, &consumer, nullptr, options));
}

Prefetcher prefetch(BatchSource source, const PrefetchOptions& options) {
  if (!source) fail<ArgumentError>("prefetch was given an empty function");
  return Prefetcher(
      std::make_unique<Prefetcher::Impl>(nullptr, nullptr, std::move(source), options));
}

}  // namespace tdstore
