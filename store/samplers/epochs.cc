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
  Reading reading(session);
  reading.refresh(1);
  require_rows(session, reading.window());
  state.epoch_ids = reading.window().ids();
  if (batch_count() > 0) return;
  state.epoch_ids = {};
  fail<EmptyError>("{} has {} rows, too few for {} to each of {} ranks; write more first{}",
                   quote(session.path.native()), reading.window().size(),
                   uniform.drop_last ? fmt::format("a batch of {}", batch_size) : "one",
                   options.world_size, uniform.drop_last ? ", or leave out drop_last" : "");
}

// A lone sampler skips evicted rows, and fills the batch from further on. Ranks must stay in step,
// so each takes a fixed piece of its share, leaving a row for every later batch, and an evicted row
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
  for (const os::Deadline deadline(session.options.lock_timeout);;
       retry_or_fail(session, deadline)) {
    Reading reading(session);
    reading.refresh(1);
    const Window& window = reading.window();
    if (window.size() == 0 || later_batches < 0 || (is_lone && window.tail >= state.epoch_ids.stop))
      break;
    RowReader rows(format, session, reading, wanted);
    int64_t count = 0;
    int64_t position = state.epoch_rows_done;
    for (; position < stop && count < wanted; ++position) {
      const int64_t id = is_lone ? order.id_at(position) : heir_of(window, order.id_at(position));
      if (id >= window.tail && id < window.head && rows.choose(count, id)) ++count;
    }
    if (is_lone && count < (uniform.drop_last ? batch_size : 1)) break;
    std::optional<Batch> batch = rows.copy(count, allocator);
    const int64_t tail = reading.state().tail_after_reading();
    if (!batch || std::any_of(rows.ids.begin(), rows.ids.begin() + count,
                              [&](int64_t id) { return id < tail; }))
      continue;
    ++state.batches;
    ++state.epoch_batches_done;
    state.epoch_rows_done = position;
    if (is_lone ? order.size() - position < (uniform.drop_last ? batch_size : 1)
                : later_batches == 0)
      end_epoch(state);
    return batch;
  }
  end_epoch(state);
  return std::nullopt;
}

}  // namespace tdstore::core
