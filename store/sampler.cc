// core::Sampler: options and state, and what it has built for its store's present session.

#include "tdstore/core/sampler.h"

#include <variant>

#include "store/handle.h"
#include "store/samplers/check_options.h"
#include "store/samplers/epochs.h"
#include "store/samplers/policies.h"

namespace tdstore::core {

class Sampler::Impl {
 public:
  using Kind = std::variant<UniformOptions, PrioritizedOptions, SliceOptions>;

  Impl(const Store& store, SubsetRule given_rule, int64_t size, Kind given_kind,
       SamplerOptions given_options, double beta)
      : handle(store.handle_),
        path(store.path()),
        warnings(store.handle_->options.warnings),
        rule(std::move(given_rule)),
        batch_size(size),
        kind(std::move(given_kind)),
        options(std::move(given_options)) {
    check_batch_size(size);
    check_options(options);
    // Ranks must deal an epoch alike, so without a seed they take one that all of them know.
    state.seed = options.seed.value_or(ranks_share_epochs() ? store.generation() : os::entropy());
    state.beta = beta;
    with_session([&](Session& session) {
      if (session.table() != nullptr && !std::holds_alternative<SliceOptions>(kind))
        prepare(session);
    });
  }
  Impl(const Impl&) = delete;
  Impl& operator=(const Impl&) = delete;
  ~Impl() {
    if (fork_count_ != os::fork_count) leak_local();
  }

  void check_batch_size(int64_t size) const {
    std::visit([&](const auto& given) { check_options(given, size); }, kind);
    if (size != batch_size && ranks_share_epochs())
      fail<ArgumentError>("ranks that share epochs must keep to their batch size of {}",
                          batch_size);
  }

  const UniformOptions* by_epochs() const {
    const auto* uniform = std::get_if<UniformOptions>(&kind);
    return uniform != nullptr && !uniform->replacement ? uniform : nullptr;
  }
  Epochs epochs(Session& session, int64_t size) {
    return {session, state, *by_epochs(), options, size, members(session), local_->frozen};
  }

  // A forked child leaks its parent's, which another thread may have been using at the fork.
  os::Turn& turn() {
    if (fork_count_.load(std::memory_order_acquire) != os::fork_count) {
      const std::lock_guard lock(os::fork_mutex());
      if (fork_count_ != os::fork_count) {
        leak_local();
        local_ = std::make_unique<Local>();
        if (!ranks_share_epochs()) state = {.seed = os::entropy(), .beta = state.beta};
        fork_count_ = os::fork_count.load();
      }
    }
    return local_->turn;
  }

  template <class Work>
  auto with_session(const Work& work) -> decltype(work(std::declval<Session&>())) {
    const std::shared_ptr<Handle> open = handle.lock();
    if (!open) fail<ClosedError>("{} is closed; open it again", quote(path.native()));
    const Handle::Use session(*open);
    const std::lock_guard lock(turn());
    return work(*session);
  }

  // Null for a whole store that has never hidden a row.
  Members* members(Session& session) {
    if (rule.empty() && !session.hiding().is_declared()) return nullptr;
    if (local_->members_serial != session.serial()) {
      local_->members.emplace(session, rule);
      local_->members_serial = session.serial();
    }
    return &*local_->members;
  }

  void load_state(const SamplerState& loaded) {
    const std::lock_guard lock(turn());
    state = loaded;
    local_->frozen.reset();
  }

  void prepare(Session& session) {
    Members* rows = members(session);
    if (local_->session_serial == session.serial() && local_->has_members == (rows != nullptr))
      return;
    if (by_epochs() != nullptr) {
      local_->format.emplace(session, options, *by_epochs());
    } else if (const auto* uniform = std::get_if<UniformOptions>(&kind)) {
      local_->policy = uniform_policy(session, *uniform, options, rows);
    } else if (const auto* prioritized = std::get_if<PrioritizedOptions>(&kind)) {
      local_->policy = prioritized_policy(session, *prioritized, options, rows);
    } else {
      local_->policy = slice_policy(session, std::get<SliceOptions>(kind), options, rows);
    }
    local_->session_serial = session.serial();
    local_->has_members = rows != nullptr;
  }

  std::optional<Batch> next(Session& session, int64_t size, const Allocator& allocator) {
    prepare(session);
    if (by_epochs() != nullptr) return epochs(session, size).next(*local_->format, allocator);
    const Draws draws = Draws::for_batch(state, options);
    Batch batch = draw_batch(session, *local_->policy, draws, size, state.beta, allocator);
    ++state.batches;
    return batch;
  }

  Mass mass(Session& session) {
    if (session.table() == nullptr) return {};
    prepare(session);
    if (by_epochs() != nullptr) return uniform_mass(session, members(session));
    const Mass found = local_->policy->mass(session);
    return found.total > 0 ? found : Mass();
  }

  const std::weak_ptr<Handle> handle;
  const Path path;
  const std::shared_ptr<Warnings> warnings;
  const SubsetRule rule;
  const int64_t batch_size;
  const Kind kind;
  const SamplerOptions options;
  SamplerState state;

 private:
  struct Local {
    os::Turn turn;
    uint64_t members_serial = 0;
    std::optional<Members> members;
    std::optional<IdSet> frozen;  // the members that the epoch under way covers
    uint64_t session_serial = 0;
    bool has_members = false;  // when the policy was made
    std::unique_ptr<Policy> policy;
    std::optional<RowFormat> format;  // instead, without replacement
  };

  void leak_local() { (void)local_.release(); }  // NOLINT(bugprone-unused-return-value)
  bool ranks_share_epochs() const { return by_epochs() != nullptr && options.world_size > 1; }

  std::unique_ptr<Local> local_ = std::make_unique<Local>();
  std::atomic<uint64_t> fork_count_{os::fork_count.load()};
};

Sampler::Sampler(const Store& store, int64_t batch_size, const UniformOptions& uniform,
                 const SamplerOptions& options)
    : impl_(std::make_unique<Impl>(store, SubsetRule(), batch_size, uniform, options, 0)) {}

Sampler::Sampler(const Store& store, int64_t batch_size, const PrioritizedOptions& prioritized,
                 const SamplerOptions& options)
    : impl_(std::make_unique<Impl>(store, SubsetRule(), batch_size, prioritized, options,
                                   prioritized.beta)) {}

Sampler::Sampler(const Store& store, int64_t num_slices, const SliceOptions& slices,
                 const SamplerOptions& options)
    : impl_(std::make_unique<Impl>(store, SubsetRule(), num_slices, slices, options, slices.beta)) {
}

Sampler::Sampler(const Subset& subset, int64_t batch_size, const UniformOptions& uniform,
                 const SamplerOptions& options)
    : impl_(
          std::make_unique<Impl>(subset.store(), subset.rule(), batch_size, uniform, options, 0)) {}

Sampler::Sampler(const Subset& subset, int64_t batch_size, const PrioritizedOptions& prioritized,
                 const SamplerOptions& options)
    : impl_(std::make_unique<Impl>(subset.store(), subset.rule(), batch_size, prioritized, options,
                                   prioritized.beta)) {}

Sampler::Sampler(const Subset& subset, int64_t num_slices, const SliceOptions& slices,
                 const SamplerOptions& options)
    : impl_(std::make_unique<Impl>(subset.store(), subset.rule(), num_slices, slices, options,
                                   slices.beta)) {}

Sampler::Sampler(Sampler&&) noexcept = default;
Sampler& Sampler::operator=(Sampler&&) noexcept = default;
Sampler::~Sampler() = default;

Batch Sampler::sample(std::optional<int64_t> batch_size, const Allocator& allocator) {
  if (batch_size) impl_->check_batch_size(*batch_size);
  const int64_t size = batch_size.value_or(impl_->batch_size);
  return impl_->with_session([&](Session& session) {
    if (impl_->by_epochs() == nullptr) return std::move(*impl_->next(session, size, allocator));
    // The epoch under way may have nothing left, and a writer may lap a new one.
    return retry(session, [&](const Reading& reading, const Retries& /*retries*/) {
      const bool is_fresh = impl_->epochs(session, size).begin();
      const int64_t oldest = impl_->state.epoch_ids.start;
      std::optional<Batch> batch = impl_->next(session, size, allocator);
      // Without n_step or windows no row is refused, so the rows have just left the subset.
      const bool can_refuse = impl_->by_epochs()->n_step || !impl_->by_epochs()->windows.empty();
      if (!batch && is_fresh && can_refuse && reading.is_whole(oldest)) {
        fail<EmptyError>("{} has too few rows for a batch whose {}; write more first",
                         session.home().name(),
                         impl_->by_epochs()->n_step
                             ? "n-step future is written and not hidden"
                             : "windows need no step that is hidden, evicted or not yet written");
      }
      return batch;
    });
  });
}

void Sampler::begin_epoch() {
  if (impl_->by_epochs() == nullptr) return;
  impl_->with_session([&](Session& session) { impl_->epochs(session, impl_->batch_size).begin(); });
}

std::optional<Batch> Sampler::next(const Allocator& allocator) {
  return impl_->with_session(
      [&](Session& session) { return impl_->next(session, impl_->batch_size, allocator); });
}

std::optional<int64_t> Sampler::batches_per_epoch() const {
  if (impl_->by_epochs() == nullptr) return std::nullopt;
  return impl_->with_session(
      [&](Session& session) { return impl_->epochs(session, impl_->batch_size).batch_count(); });
}

std::vector<std::string> Sampler::take_warnings() const { return impl_->warnings->take(); }

double Sampler::beta() const { return state_dict().beta; }

void Sampler::set_beta(double beta) {
  check_beta(beta);
  const std::lock_guard lock(impl_->turn());
  impl_->state.beta = beta;
}

Mass Sampler::mass() const {
  return impl_->with_session([&](Session& session) { return impl_->mass(session); });
}

SamplerState Sampler::state_dict() const {
  const std::lock_guard lock(impl_->turn());
  return impl_->state;
}

void Sampler::load_state_dict(const SamplerState& state) {
  check_state(state);
  impl_->load_state(state);
}

}  // namespace tdstore::core
