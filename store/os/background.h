// A thread that runs one job at intervals.
#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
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
  std::mutex mutex_;
  std::condition_variable stopping_;
  bool should_stop_ = false;
  std::thread thread_;
};

}  // namespace tdstore::os
