// Threads for large copies. They are our own because GNU OpenMP hangs in a forked child.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace tdstore::core {

// Runs task(0) to task(count - 1) and returns when all have ended. The caller takes part, and works
// alone if the pool is busy. Tasks must not throw. Thread-safe.
void parallel_for(int64_t count, const std::function<void(int64_t)>& task);

// Visits the indices below `count`, on several threads if they stand for many bytes.
template <class Visit>
void for_each_index(size_t count, int64_t bytes, const Visit& visit) {
  constexpr int64_t kTaskBytes = int64_t{512} << 10;
  const auto tasks = std::clamp<size_t>(bytes / kTaskBytes, 1, std::max<size_t>(count, 1));
  const auto task = [&](int64_t number) {
    for (size_t i = count * number / tasks; i < count * (number + 1) / tasks; ++i) visit(i);
  };
  tasks == 1 ? task(0) : parallel_for(static_cast<int64_t>(tasks), task);
}

}  // namespace tdstore::core
