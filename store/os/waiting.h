// Every wait is cut into short slices, so that it has a timeout and yields to Ctrl-C.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "tdstore/options.h"

namespace tdstore::os {

// Copying this much counts as long work.
inline constexpr int64_t kLongWorkBytes = int64_t{256} << 10;

// These call the core::Host, on threads that are not the engine's own.
void before_long_work();
void check_interrupt();
// Marks the calling thread as the engine's own, and leaves signals to other threads.
void become_background_thread();

class Deadline {
 public:
  explicit Deadline(std::optional<Seconds> timeout) : timeout_(timeout) {}

  bool passed() const { return timeout_ && elapsed() >= *timeout_; }
  std::chrono::steady_clock::time_point start() const { return start_; }
  Seconds elapsed() const { return std::chrono::steady_clock::now() - start_; }
  // How long to block next. Checks for an interrupt first.
  Seconds next_slice() const;
  // For polling: sleeps longer as the wait gets older. False, at once, if the deadline has passed.
  bool pause() const;

 private:
  std::optional<Seconds> timeout_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// A futex in a shared mapping, which may be read-only. The wait can end early for no reason.
void wait_for_change(const void* word, uint32_t seen, Seconds timeout);
void wake_all(const void* word);

// All processes of a machine share this clock.
inline int64_t monotonic_ns() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}
// That clock as it was at the kernel's last tick, which is several times quicker to read.
int64_t last_tick_ns();
inline constexpr Seconds kLongestTick{0.01};

}  // namespace tdstore::os
