// Running trials that may crash, hang or be killed on purpose.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "tests/support/random.h"

namespace tdstore::testing {

// Fails the test with `label` if the trial throws, crashes or hangs. True if it passed.
bool run_trial(const std::string& label, const std::function<void()>& trial);

// Runs a trial for each of `count` seeds, and prints how many passed.
void run_seeds(int64_t count, const std::function<void(Random&)>& trial);

// Runs `work` in a child, which then exits without closing anything.
pid_t start_child(const std::function<void()>& work);
// Sends this process SIGKILL after that time, which must be under a second.
void kill_after(int64_t microseconds);
bool has_ended(pid_t child);
// Waits. True if SIGKILL ended the child, and false if its work did. Otherwise throws.
bool was_killed(pid_t child);

// Zeroed memory that children share with their parent.
std::shared_ptr<void> shared_bytes(size_t size);

template <class T>
std::shared_ptr<T> make_shared_with_children() {
  const std::shared_ptr<void> bytes = shared_bytes(sizeof(T));
  return {bytes, new (bytes.get()) T};
}

}  // namespace tdstore::testing
