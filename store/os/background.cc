#include "store/os/background.h"

#include "store/os/waiting.h"

namespace tdstore::os {

void Background::start(Seconds interval, std::function<void()> job) {
  constexpr Seconds kLongest{1e8};  // longer would overflow the clock's arithmetic
  thread_ = std::thread([this, pause = std::min(interval, kLongest), run = std::move(job)] {
    become_background_thread();
    std::unique_lock lock(mutex_);
    while (!stopping_.wait_for(lock, pause, [&] { return should_stop_; })) {
      lock.unlock();
      run();
      lock.lock();
    }
  });
}

void Background::stop() {
  if (!thread_.joinable()) return;
  before_long_work();
  {
    const std::lock_guard lock(mutex_);
    should_stop_ = true;
  }
  stopping_.notify_all();
  thread_.join();
}

}  // namespace tdstore::os
