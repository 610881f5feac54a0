#include "store/samplers/epochs.h"

#include "store/samplers/encoded_frames.h"

namespace tdstore::core {
namespace {

// The row that is now in the slot of row `id`.
int64_t heir_of(const Window& window, int64_t id) {
  if (id >= window.tail) return id;
  return id + (window.tail - id + window.capacity - 1) / window.capacity * window.capacity;
}

// Never zero, which stands for an epoch of a whole store.
uint64_t digest_of(const IdSet& members) { return members.digest() | 1; }

}  // namespace

Epochs::Epochs(Session& session, SamplerState& state, const UniformOptions& uniform,
               const SamplerOptions& options, int64_t batch_size, Members* members,
               std::optional<IdSet>& frozen)
    : session_(session),
      state_(state),
      uniform_(uniform),
      options_(options),
      batch_size_(batch_size),
      members_(members),
      frozen_(frozen) {
  if (state.epoch_ids.size() > 0 && !frozen) resume();
}

void Epochs::resume() {
  // An epoch that began before the store first hid a row goes on, and skips the hidden rows.
  if (members_ != nullptr && (members_->has_rule() || state_.epoch_digest != 0)) {
    current_candidates(session_, members_);
    IdSet members = members_->ids();
    const IdRange all = members.range();
    for (const IdRange others :
         {IdRange{all.start, state_.epoch_ids.start}, IdRange{state_.epoch_ids.stop, all.stop}}) {
      for (const int64_t id : members.list(others)) members.set(id, false);
    }
    frozen_ = std::move(members);
  }
  if (state_.epoch_digest == (frozen_ ? digest_of(*frozen_) : 0)) return;
  session_.home().warn(
      fmt::format("the sampler's state was saved during an epoch over other rows of {} than the "
                  "sampler has now, so it begins a new epoch",
                  session_.home().name()));
  end();
}

void Epochs::end() {
  state_ = {state_.seed, state_.batches, state_.beta, state_.epoch + 1};
  frozen_.reset();
}

IdRange Epochs::places() const { return frozen_ ? IdRange{0, frozen_->size()} : state_.epoch_ids; }

int64_t Epochs::count_batches(const EpochOrder& order) const {
  if (uniform_.drop_last) return order.smallest_share / batch_size_;
  const int64_t most = order.largest_share;
  return std::min(most / batch_size_ + (most % batch_size_ == 0 ? 0 : 1), order.smallest_share);
}

int64_t Epochs::batch_count() const {
  IdRange coming = places();
  if (state_.epoch_ids.size() == 0) {
    coming = members_ != nullptr ? IdRange{0, current_candidates(session_, members_).size()}
                                 : session_.window().ids();
  }
  return count_batches(EpochOrder(state_, coming, options_, uniform_.shuffle));
}

bool Epochs::begin() {
  if (state_.epoch_ids.size() > 0) return false;
  const Candidates rows = current_candidates(session_, members_);
  rows.require_some(session_);
  const IdRange ids{rows.at(0), rows.at(rows.size() - 1) + 1};
  const IdRange coming = members_ != nullptr ? IdRange{0, rows.size()} : ids;
  if (count_batches(EpochOrder(state_, coming, options_, uniform_.shuffle)) == 0) {
    fail<EmptyError>("{}{} has {} rows, too few for {} to each of {} ranks; write more first{}",
                     subset_words(members_), session_.home().name(), rows.size(),
                     uniform_.drop_last ? fmt::format("a batch of {}", batch_size_) : "one",
                     options_.world_size, uniform_.drop_last ? ", or leave out drop_last" : "");
  }
  if (members_ != nullptr) frozen_ = members_->ids();
  state_.epoch_digest = frozen_ ? digest_of(*frozen_) : 0;
  state_.epoch_ids = ids;
  return true;
}

// A lone sampler skips rows that are evicted, are hidden or have left the subset, and fills the
// batch from further on. Ranks must stay in step, so each takes a fixed part of its share, leaving
// a row for every later batch, and an evicted row gives way to the one in its slot.
std::optional<Batch> Epochs::next(RowFormat& format, const Allocator& allocator) {
  if (state_.epoch_ids.size() == 0) return std::nullopt;
  const EpochOrder order(state_, places(), options_, uniform_.shuffle);
  const bool is_lone = options_.world_size == 1;
  const int64_t later_batches = is_lone ? 0 : count_batches(order) - state_.epoch_batches_done - 1;
  const int64_t stop =
      is_lone ? order.size()
              : std::min(state_.epoch_rows_done + batch_size_, order.size() - later_batches);
  const int64_t wanted = std::clamp<int64_t>(stop - state_.epoch_rows_done, 0, batch_size_);
  const int64_t least = uniform_.drop_last ? batch_size_ : 1;
  std::optional<int64_t> reached;  // in the order, or none if the epoch has no batch left
  const auto plan = [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
    reached.reset();
    const auto nothing = [&] { return Plan(format.layout.selection->schema, 0); };
    const std::optional<Candidates> candidates = Candidates::find(reading, members_);
    if (!candidates) return std::nullopt;
    const Window& window = reading.window();
    if (window.size() == 0 || later_batches < 0 ||
        (is_lone && window.tail >= state_.epoch_ids.stop))
      return nothing();
    RowPlanner rows(format, session_, reading, candidates->hidden(), wanted);
    int64_t count = 0;
    int64_t position = state_.epoch_rows_done;
    while (position < stop && count < wanted) {
      const std::span coming(rows.ids.data() + count, std::min(stop - position, wanted - count));
      order.ids_from(position, coming);
      position += std::ssize(coming);
      if (frozen_) frozen_->select(coming);
      for (int64_t& id : coming) {
        if (!is_lone) id = heir_of(window, id);
        if (rows.can_refuse() && candidates->contains(id)) rows.prefetch(id);
      }
      for (const int64_t id : coming) {
        if (candidates->contains(id) && rows.choose(count, id)) ++count;
      }
    }
    if (is_lone && count < least) return nothing();
    reached = position;
    Draws draws = Draws::for_batch(state_, options_);
    return rows.plan(count, draws, allocator);
  };
  Batch batch = read_rows(session_, std::cref(plan), {}, allocator);
  if (!reached) {
    end();
    return std::nullopt;
  }
  ++state_.batches;
  ++state_.epoch_batches_done;
  state_.epoch_rows_done = *reached;
  if (is_lone ? order.size() - *reached < least : later_batches == 0) end();
  return batch;
}

Batch Epochs::read(RowFormat& format, std::span<const int64_t> ids, Draws draws,
                   std::vector<int64_t>& kept) {
  EncodedFrames frames;
  const auto plan = [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
    kept.clear();
    const std::optional<Candidates> candidates = Candidates::find(reading, members_);
    if (!candidates) return std::nullopt;
    const Window& window = reading.window();
    if (window.size() == 0) return frames.keep(Plan(format.layout.selection->schema, 0));
    RowPlanner rows(format, session_, reading, candidates->hidden(), std::ssize(ids));
    for (int64_t i = 0; i < std::ssize(ids); ++i) {
      const int64_t id = options_.world_size == 1 ? ids[i] : heir_of(window, ids[i]);
      if (candidates->contains(id) && rows.choose(std::ssize(kept), id)) kept.push_back(i);
    }
    return frames.keep(rows.plan(std::ssize(kept), draws, {}));
  };
  return frames.describe(read_rows(session_, std::cref(plan)));
}

}  // namespace tdstore::core
