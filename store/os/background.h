// A thread that runs one job at intervals.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>

#include "tdstore/options.h"

namespace tdstore::os {

class Background {
 public:
  Background() = default;
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background() { stop(); }

  // At most once. The job must not throw.
  void start(Seconds interval, std::function<void()> job);
  // Waits for a job that is running.
  void stop();

 private:
  // False, at once, if the thread should stop.
  bool sleep_for(Seconds pause);

  // A futex, because a condition variable built for glibc 2.28 times out by the wall clock.
  std::atomic<uint32_t> should_stop_ = 0;
  std::thread thread_;
};

}  // namespace tdstore::os
