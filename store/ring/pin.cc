#include "store/ring/pin.h"

namespace tdstore::core {

// The pin's mutex is only ever tried, and its owner never waits for the write mutex. So a caller
// that is inside lock() cannot deadlock with a snapshot.
Held Pin::take() {
  LiveState& live = ring_.live();
  for (;;) {
    Held writers = ring_.take(live.write_mutex);
    ring_.make_ready(false);
    if (live.pin_mutex.try_lock()) {
      held_.reset(&live.pin_mutex);
      ids_ = ring_.window().ids();
      live.pin_next = ids_.start;
      live.pin_end = ids_.stop;
      return writers;
    }
    ring_.wait_until_pin_moves(std::move(writers));
  }
}

Pin::~Pin() {
  if (held_) ring_.live().pin_end = 0;
}

bool Pin::advance(int64_t id) {
  const bool held = ring_.live().pin_end == ids_.stop;
  ring_.live().pin_next = id;
  return held;
}

// Polls without the write mutex. The time runs out only if the pin stands still.
void Ring::wait_until_pin_moves(Held writers) {
  os::RobustMutex& pin_mutex = live().pin_mutex;
  const IdRange seen = pinned_ids();
  writers.reset();
  for (const os::Deadline deadline(home_.options.lock_timeout); pinned_ids() == seen;) {
    if (pin_mutex.try_lock()) {
      pin_mutex.unlock();
      return;
    }
    if (!deadline.pause()) fail_timeout(pin_mutex, home_.options.lock_timeout);
  }
}

void Ring::wait_for_pin(Held writers) {
  LiveState& shared = live();
  if (shared.pin_mutex.try_lock()) {  // its owner died
    shared.pin_end = 0;
    shared.pin_mutex.unlock();
  } else if (pinned_ids().size() > 0) {
    wait_until_pin_moves(std::move(writers));
  }
}

}  // namespace tdstore::core
