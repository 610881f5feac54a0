#include "store/samplers/epochs.h"

#include "store/samplers/policy.h"

namespace tdstore::core {
namespace {

int64_t count_batches(const EpochOrder& order, int64_t batch_size, bool drop_last) {
  if (drop_last) return order.smallest_share / batch_size;
  const int64_t most = order.largest_share;
  return std::min(most / batch_size + (most % batch_size == 0 ? 0 : 1), order.smallest_share);
}

void end_epoch(SamplerState& state) {
  state = {state.seed, state.batches, state.beta, state.epoch + 1};
}

// The row that is now in the slot of row `id`.
int64_t heir_of(const Window& window, int64_t id) {
  if (id >= window.tail) return id;
  return id + (window.tail - id + window.capacity - 1) / window.capacity * window.capacity;
}

}  // namespace

int64_t Epochs::batch_count() const {
  SamplerState coming = state;
  if (coming.epoch_ids.size() == 0) coming.epoch_ids = session.window().ids();
  return count_batches(EpochOrder(coming, options, uniform.shuffle), batch_size, uniform.drop_last);
}

void Epochs::begin() {
  if (state.epoch_ids.size() > 0) return;
  Reading reading(session.ring());
  reading.refresh(1);
  require_rows(session, reading.window());
  state.epoch_ids = reading.window().ids();
  if (batch_count() > 0) return;
  state.epoch_ids = {};
  fail<EmptyError>("{} has {} rows, too few for {} to each of {} ranks; write more first{}",
                   session.home().name(), reading.window().size(),
                   uniform.drop_last ? fmt::format("a batch of {}", batch_size) : "one",
                   options.world_size, uniform.drop_last ? ", or leave out drop_last" : "");
}

// A lone sampler skips evicted rows, and fills the batch from further on. Ranks must stay in step,
// so each takes a fixed part of its share, leaving a row for every later batch, and an evicted row
// gives way to the one in its slot.
std::optional<Batch> Epochs::next(const RowFormat& format, const Allocator& allocator) {
  if (state.epoch_ids.size() == 0) return std::nullopt;
  const EpochOrder order(state, options, uniform.shuffle);
  const bool is_lone = options.world_size == 1;
  const int64_t later_batches =
      is_lone ? 0
              : count_batches(order, batch_size, uniform.drop_last) - state.epoch_batches_done - 1;
  const int64_t stop =
      is_lone ? order.size()
              : std::min(state.epoch_rows_done + batch_size, order.size() - later_batches);
  const int64_t wanted = std::clamp<int64_t>(stop - state.epoch_rows_done, 0, batch_size);
  const int64_t least = uniform.drop_last ? batch_size : 1;
  std::optional<int64_t> reached;  // in the order, or none if the epoch has no batch left
  const auto plan = [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
    reached.reset();
    const auto nothing = [&] { return Plan(format.layout.selection->schema, 0); };
    reading.refresh(1);
    const Window& window = reading.window();
    if (window.size() == 0 || later_batches < 0 || (is_lone && window.tail >= state.epoch_ids.stop))
      return nothing();
    RowPlanner rows(format, session, reading, wanted);
    int64_t count = 0;
    int64_t position = state.epoch_rows_done;
    for (; position < stop && count < wanted; ++position) {
      const int64_t id = is_lone ? order.id_at(position) : heir_of(window, order.id_at(position));
      if (id >= window.tail && id < window.head && rows.choose(count, id)) ++count;
    }
    if (is_lone && count < least) return nothing();
    reached = position;
    Draws draws = Draws::for_batch(state, options);
    return rows.plan(count, draws, allocator);
  };
  Batch batch = read_rows(session, std::cref(plan), {}, allocator);
  if (!reached) {
    end_epoch(state);
    return std::nullopt;
  }
  ++state.batches;
  ++state.epoch_batches_done;
  state.epoch_rows_done = *reached;
  if (is_lone ? order.size() - *reached < least : later_batches == 0) end_epoch(state);
  return batch;
}

}  // namespace tdstore::core
