// Timing within a benchmark, so that two contenders can take turns.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

namespace tdstore {

template <class Work>
double microseconds_each(int calls, const Work& work) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (int i = 0; i < calls; ++i) work();
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls;
}

inline double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace tdstore
