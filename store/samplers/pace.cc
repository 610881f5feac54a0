#include "store/samplers/pace.h"

#include "format/text.h"

namespace tdstore::core {

bool can_sample(Session& session) {
  if (session.window().size() == 0) return false;
  if (!is_paced(session)) return true;
  const Held writers = session.ring().begin_write();
  return !session.rate().obstacle_to_sample();
}

Pace::Pace(std::optional<Seconds> timeout, int64_t items) : deadline_(timeout), items_(items) {}

void Pace::sleep(Session& session, Held writers) const {
  Ring& ring = session.ring();
  if (ring.is_locked_by_this_thread()) {
    fail<EmptyError>("a sample inside lock() cannot wait for the rate limit of {}",
                     session.home().name());
  }
  const int64_t signals = ring.signal_count(Signal::rows);
  writers.reset();
  ring.sleep(Signal::rows, signals, deadline_.next_slice());
}

// Sampling under a limit:
//  1. Under the write mutex, test the balance, and charge it for the expected rows.
//  2. Draw, without a lock.
//  3. Put the charge right. If there was nothing to draw, let the writers go on and wait for them.
//     That is of no use once they have replaced every row, or the store is finished.
std::optional<Pace::Drawn> Pace::try_draw(Session& session, const std::function<Drawn()>& draw) {
  Ring& ring = session.ring();
  Rate& rate = session.rate();
  if (!rate.limit()) return draw();
  Held writers = ring.begin_write();
  if (const std::optional<std::string> obstacle = rate.obstacle_to_sample()) {
    if (ring.manifest()->is_finished)
      fail<FinishedError>("{} has been finished, and {}", session.home().name(), *obstacle);
    if (deadline_.passed())
      fail<EmptyError>("{} cannot be sampled yet: {}", session.home().name(), *obstacle);
    sleep(session, std::move(writers));
    return std::nullopt;
  }
  rate.charge(items_);
  const bool was_empty = rate.is_draw_empty();
  const int64_t signals = ring.signal_count(Signal::rows);
  writers.reset();

  try {
    Drawn drawn = draw();
    if (drawn.rows == items_ && !was_empty) return drawn;
    writers = ring.begin_write();
    rate.charge(drawn.rows - items_);
    if (drawn.batch) rate.note_empty_draw(false);
    return drawn;
  } catch (const EmptyError&) {
    writers = ring.begin_write();
    const bool has_changed = ring.signal_count(Signal::rows) != signals;
    rate.charge(-items_);
    rate.note_empty_draw(true);
    const Window window = session.window();
    if (!head_when_empty_) head_when_empty_ = window.head;
    if (deadline_.passed() || window.tail > *head_when_empty_ ||
        (ring.manifest()->is_finished && !has_changed))
      throw;
    if (!has_changed) sleep(session, std::move(writers));
    writers.reset();
    deadline_.next_slice();  // which looks for Ctrl-C
    return std::nullopt;
  } catch (const Error&) {
    writers = ring.begin_write();
    rate.charge(-items_);
    throw;
  }
}

}  // namespace tdstore::core
