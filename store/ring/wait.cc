// Waiting on futexes: for rows at `head`, and for the signals.

#include "store/ring/ring.h"

namespace tdstore::core {
namespace {

// A read-only handle cannot say that it waits, and a wake for every row would cost more than the
// row. Even reading the exact time would cost a tenth of it. So a writer wakes only for its first
// few appends in each tick of the coarse clock. A waiter makes up for it: it takes short naps until
// `head` has stood still for longer than a tick, after which the next append is sure to wake it.
constexpr int kWakesInATick = 16;
constexpr Seconds kFirstNap{400e-6};

}  // namespace

void Ring::wake_waiters() {
  const int64_t tick_ns = os::last_tick_ns();
  const int wakes = tick_ns == wake_tick_ns_.load(std::memory_order_relaxed)
                        ? wakes_in_tick_.load(std::memory_order_relaxed)
                        : 0;
  if (wakes >= kWakesInATick) return;
  wake_tick_ns_.store(tick_ns, std::memory_order_relaxed);
  wakes_in_tick_.store(wakes + 1, std::memory_order_relaxed);
  os::wake_all(&live().head);
  warn_if_gone(std::chrono::steady_clock::time_point(std::chrono::nanoseconds(tick_ns)));
}

// A sleeper sets the flag and then reads the count, and this does the reverse, so one of the two
// sees the other. If this thread dies before the wake, each sleeper wakes at the end of its slice.
void Ring::signal(Signal which) {
  LiveState::SignalWords& words = words_of(which);
  words.count.set_before_writing(words.count.get() + 1);
  if (words.has_sleepers.get_in_order() == 0) return;
  words.has_sleepers.set(0);
  os::wake_all(&words.count);
}

void Ring::sleep(Signal which, int64_t count, Seconds longest) {
  // Between two busy processes the next signal comes sooner than a sleeper could be woken.
  constexpr Seconds kSpin{30e-6};
  os::before_long_work();
  LiveState::SignalWords& words = words_of(which);
  const os::Deadline spin(std::min(kSpin, longest));
  while (!spin.passed()) {
    if (words.count.get() != count) return;
  }
  warn_if_gone(spin.start());
  words.has_sleepers.set_before_writing(1);
  os::wait_for_change(&words.count, Word::futex_value(count), longest);
}

bool Ring::wait_for_rows(const WaitOptions& wanted, Seconds longest) {
  const auto holds = [&](const Window& window) {
    return window.size() >= wanted.min_len && window.head >= wanted.write_count;
  };
  const LiveState& now = state();
  const Window seen = now.window(capacity_);
  if (holds(seen)) return true;
  os::before_long_work();
  warn_if_gone(std::chrono::steady_clock::now());
  for (Seconds nap = kFirstNap; longest > Seconds(0) && now.head.get() == seen.head; nap *= 2) {
    if (nap > 2 * os::kLongestTick || nap > longest) nap = longest;
    os::wait_for_change(&now.head, Word::futex_value(seen.head), nap);
    longest -= nap;
  }
  return holds(window());
}

}  // namespace tdstore::core
