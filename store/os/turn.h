// A mutex within one process, for work that may be long.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "format/text.h"
#include "store/os/waiting.h"

namespace tdstore::os {

// A waiter gives up the host's lock, which the holder may need in order to finish.
class Turn {
 public:
  void lock() {
    if (!mutex_try_lock()) {
      before_long_work();
      mutex_.lock();
    }
    owner_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  }
  void unlock() {
    owner_.store({}, std::memory_order_relaxed);
    mutex_.unlock();
  }

 private:
  bool mutex_try_lock() {
    if (owner_.load(std::memory_order_relaxed) == std::this_thread::get_id())
      fail<BusyError>("a signal handler cannot sample or list episodes inside another such call");
    return mutex_.try_lock();
  }

  std::mutex mutex_;
  std::atomic<std::thread::id> owner_{};
};

}  // namespace tdstore::os
