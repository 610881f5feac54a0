#include "store/os/background.h"

#include "store/os/waiting.h"

namespace tdstore::os {

void Background::start(Seconds interval, std::function<void()> job) {
  constexpr Seconds kLongest{1e8};  // longer would overflow the clock's arithmetic
  thread_ = std::thread([this, pause = std::min(interval, kLongest), run = std::move(job)] {
    become_background_thread();
    while (sleep_for(pause)) run();
  });
}

bool Background::sleep_for(Seconds pause) {
  const Deadline deadline(pause);
  while (should_stop_ == 0) {
    const Seconds left = pause - deadline.elapsed();
    if (left <= Seconds(0)) return true;
    wait_for_change(&should_stop_, 0, left);
  }
  return false;
}

void Background::stop() {
  if (!thread_.joinable()) return;
  before_long_work();
  should_stop_ = 1;
  wake_all(&should_stop_);
  thread_.join();
}

}  // namespace tdstore::os
