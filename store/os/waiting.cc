#include "store/os/waiting.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <thread>

#include "store/os/host.h"

namespace tdstore::os {
namespace {

constexpr Seconds kSlice{0.05};

core::Host host;
thread_local bool is_background = false;

}  // namespace

void before_long_work() {
  if (host.before_long_work != nullptr && !is_background) host.before_long_work();
}

void check_interrupt() {
  if (host.check_interrupt != nullptr && !is_background) host.check_interrupt();
}

void become_background_thread() {
  is_background = true;
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
}

Seconds Deadline::next_slice() const {
  before_long_work();
  // A short wait is not worth the interpreter's lock.
  if (elapsed() >= kSlice) check_interrupt();
  return timeout_ ? std::clamp(*timeout_ - elapsed(), Seconds(0), kSlice) : kSlice;
}

bool Deadline::pause() const {
  if (passed()) return false;
  std::this_thread::sleep_for(std::min(next_slice(), elapsed() / 8 + Seconds(1e-5)));
  return true;
}

void wait_for_change(const void* word, uint32_t seen, Seconds timeout) {
  const int64_t nanoseconds = std::chrono::duration_cast<std::chrono::nanoseconds>(timeout).count();
  const timespec limit{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  ::syscall(SYS_futex, word, FUTEX_WAIT, seen, &limit, nullptr, 0);
}

int64_t last_tick_ns() {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

void wake_all(const void* word) {
  ::syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace tdstore::os

void tdstore::core::set_host(Host host) { os::host = host; }
