// core::Sampler: options and state, and what it has built for its store's present session.

#include "tdstore/core/sampler.h"

#include <variant>

#include "store/arguments.h"
#include "store/handle.h"
#include "store/per_process.h"
#include "store/samplers/check_options.h"
#include "store/samplers/encoded_frames.h"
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
    return {session, state, *by_epochs(), options, size, members(session), local().frozen};
  }

  os::Turn& turn() { return local().turn; }

  std::shared_ptr<Handle> open_handle() const {
    std::shared_ptr<Handle> open = handle.lock();
    if (!open) fail_closed(path);
    return open;
  }

  template <class Work>
  auto with_session(const Work& work) -> decltype(work(std::declval<Session&>())) {
    const std::shared_ptr<Handle> open = open_handle();
    const Handle::Use session(*open);
    const std::lock_guard lock(turn());
    return work(*session);
  }

  // Null for a whole store that has never hidden a row, unless late keys are read. Until prepare()
  // has found every key, the late ones among them may change.
  Members* members(Session& session) {
    Local& mine = local();
    if (mine.session_serial != session.serial()) {
      std::vector<int32_t> needs = late_tables_of(session, keys_read());
      if (needs != mine.needs) mine.members_serial = 0;
      mine.needs = std::move(needs);
    }
    if (rule.empty() && mine.needs.empty() && !session.hiding().is_declared()) return nullptr;
    if (mine.members_serial != session.serial()) {
      mine.members.emplace(session, rule, mine.needs);
      mine.members_serial = session.serial();
    }
    return &*mine.members;
  }

  void load_state(const SamplerState& loaded) {
    const std::lock_guard lock(turn());
    state = loaded;
    local().frozen.reset();
  }

  void prepare(Session& session) {
    Members* rows = members(session);
    if (local().session_serial == session.serial() && local().has_members == (rows != nullptr))
      return;
    if (by_epochs() != nullptr) {
      local().format.emplace(session, options, *by_epochs());
    } else if (const auto* uniform = std::get_if<UniformOptions>(&kind)) {
      local().policy = uniform_policy(session, *uniform, options, rows);
    } else if (const auto* prioritized = std::get_if<PrioritizedOptions>(&kind)) {
      local().policy = prioritized_policy(session, *prioritized, options, rows);
    } else {
      local().policy = slice_policy(session, std::get<SliceOptions>(kind), options, rows);
    }
    local().session_serial = session.serial();
    local().has_members = rows != nullptr;
  }

  std::optional<Batch> next(Session& session, int64_t size, const Allocator& allocator) {
    prepare(session);
    if (by_epochs() != nullptr) return epochs(session, size).next(*local().format, allocator);
    const Draws draws = Draws::for_batch(state, options);
    Batch batch = draw_batch(session, *local().policy, draws, size, state.beta, allocator);
    ++state.batches;
    return batch;
  }

  Policy& policy(Session& session) {
    if (by_epochs() != nullptr) fail<ArgumentError>("this call needs a sampler with replacement");
    prepare(session);
    return *local().policy;
  }

  Batch read(Session& session, std::span<const int64_t> ids, Draws draws,
             std::vector<int64_t>& kept) {
    if (by_epochs() == nullptr) fail<ArgumentError>("only epochs read rows by their ids");
    prepare(session);
    return epochs(session, batch_size).read(*local().format, ids, draws, kept);
  }

  // Runs `draw(session)` in its turn under the rate limit.
  template <class Draw>
  std::optional<Batch> paced(std::optional<Seconds> timeout, const std::atomic<bool>* is_stopped,
                             int64_t size, const Draw& draw) {
    check_timeout(timeout, "timeout");
    const auto draw_and_count = [&](const Handle::Use& session) {
      const std::lock_guard lock(turn());
      Pace::Drawn drawn{draw(*session)};
      if (drawn.batch && is_paced(*session))
        drawn.rows =
            by_epochs() != nullptr ? drawn.batch->rows : local().policy->rows_drawn(*drawn.batch);
      return drawn;
    };
    return open_handle()->draw_in_turn(timeout, size, draw_and_count, is_stopped);
  }

  Mass mass(Session& session) {
    if (session.table() == nullptr) return {};
    prepare(session);
    if (by_epochs() != nullptr) return uniform_mass(session, members(session));
    return local().policy->mass(session);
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
    std::vector<int32_t> needs;  // late tables
    std::optional<Members> members;
    std::optional<IdSet> frozen;  // the members that the epoch under way covers
    uint64_t session_serial = 0;
    bool has_members = false;  // when the policy was made
    std::unique_ptr<Policy> policy;
    std::optional<RowFormat> format;  // instead, without replacement
  };

  Local& local() {
    return local_.get([&] {
      if (!ranks_share_epochs()) state = {.seed = os::entropy(), .beta = state.beta};
    });
  }

  // Those of its keys, windows, next steps and goals.
  Keys keys_read() const {
    Keys keys = options.keys;
    std::visit(
        [&](const auto& given) {
          if constexpr (requires { given.windows; }) {
            for (const KeyWindow& window : given.windows) keys.push_back(window.key);
            if (given.n_step) std::ranges::copy(given.n_step->next_keys, std::back_inserter(keys));
            if (given.future) std::ranges::copy(given.future->keys, std::back_inserter(keys));
          }
        },
        kind);
    return keys;
  }

  bool ranks_share_epochs() const { return by_epochs() != nullptr && options.world_size > 1; }

  PerProcess<Local> local_;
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

Batch Sampler::sample(std::optional<int64_t> batch_size, std::optional<Seconds> timeout) {
  if (batch_size) impl_->check_batch_size(*batch_size);
  const int64_t size = batch_size.value_or(impl_->batch_size);
  return std::move(*impl_->paced(timeout, nullptr, size, [&](Session& session) {
    if (impl_->by_epochs() == nullptr) return std::move(*impl_->next(session, size, {}));
    // The epoch under way may have nothing left, and a writer may lap a new one.
    return retry(session, [&](const Reading& reading, const Retries& /*retries*/) {
      const bool is_fresh = impl_->epochs(session, size).begin();
      const int64_t oldest = impl_->state.epoch_ids.start;
      std::optional<Batch> batch = impl_->next(session, size, {});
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
  }));
}

void Sampler::begin_epoch(const std::atomic<bool>* is_stopped) {
  if (impl_->by_epochs() == nullptr) return;
  // Under a rate limit this waits as a draw does, so that the first epoch has `min_size` rows.
  try {
    impl_->paced({}, is_stopped, 0, [&](Session& session) {
      impl_->epochs(session, impl_->batch_size).begin();
      return std::optional<Batch>();
    });
  } catch (const FinishedError&) {  // NOLINT(bugprone-empty-catch): next() then gives nothing
  }
}

std::optional<Batch> Sampler::next(const Allocator& allocator,
                                   const std::atomic<bool>* is_stopped) try {
  return impl_->paced({}, is_stopped, impl_->batch_size, [&](Session& session) {
    return impl_->next(session, impl_->batch_size, allocator);
  });
} catch (const FinishedError&) {
  return std::nullopt;
}

std::optional<int64_t> Sampler::batches_per_epoch() const {
  if (impl_->by_epochs() == nullptr) return std::nullopt;
  return impl_->with_session(
      [&](Session& session) { return impl_->epochs(session, impl_->batch_size).batch_count(); });
}

Batch Sampler::sample_encoded(int64_t count, uint64_t seed) {
  impl_->check_batch_size(count);
  return impl_->with_session([&](Session& session) {
    return draw_encoded(session, impl_->policy(session), Draws(seed, 0), count);
  });
}

double Sampler::usable_share(uint64_t seed) const {
  return impl_->with_session([&](Session& session) {
    return impl_->policy(session).usable_share(session, Draws(seed, 1));
  });
}

Batch Sampler::read_encoded(std::span<const int64_t> ids, uint64_t seed,
                            std::vector<int64_t>& kept) {
  return impl_->with_session(
      [&](Session& session) { return impl_->read(session, ids, Draws(seed, 0), kept); });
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
