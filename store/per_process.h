// State that each process has for itself, even when it shares an object with its parent by a fork.
#pragma once

#include <memory>
#include <mutex>

#include "store/os/process.h"

namespace tdstore::core {

// A forked child leaks its parent's state, which another thread may have been using at the fork,
// and starts with a new one. get() is thread-safe.
template <class State>
class PerProcess {
 public:
  PerProcess() = default;
  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;
  ~PerProcess() {
    if (fork_count_ == os::fork_count) delete state_;
  }

  // `after_fork` runs once in each child, before any thread there gets the new state.
  template <class AfterFork>
  State& get(const AfterFork& after_fork) {
    if (fork_count_.load(std::memory_order_acquire) != os::fork_count) {
      const std::lock_guard lock(os::fork_mutex());
      if (fork_count_ != os::fork_count) {
        state_ = new State();
        after_fork();
        fork_count_ = os::fork_count.load();
      }
    }
    return *state_;
  }
  State& get() {
    return get([] {});
  }

 private:
  State* state_ = new State();
  std::atomic<uint64_t> fork_count_{os::fork_count.load()};
};

}  // namespace tdstore::core
