// Things to tell the user, kept until a front can do so without holding a lock.
#pragma once

#include <atomic>
#include <string>
#include <utility>
#include <vector>

#include "store/os/process.h"

namespace tdstore::core {

// Thread-safe, also across fork.
class Warnings {
 public:
  void add(std::string message) {
    constexpr size_t kMostKept = 20;
    const std::lock_guard lock(os::fork_mutex());
    if (messages_.size() < kMostKept) messages_.push_back(std::move(message));
    any_ = true;
  }

  std::vector<std::string> take() {
    if (!any_) return {};
    const std::lock_guard lock(os::fork_mutex());
    any_ = false;
    return std::exchange(messages_, {});
  }

 private:
  std::atomic<bool> any_{false};
  std::vector<std::string> messages_;
};

}  // namespace tdstore::core
