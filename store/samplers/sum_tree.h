// Masses in a ring of leaves, with their sums and minima.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "tdstore/core/tree.h"

namespace tdstore::core {

// A node is always recomputed from its children, never adjusted, so rounding cannot build up. Each
// has eight, which fill a line of cache. A negative leaf counts toward the minimum by its
// magnitude, and is never drawn. Not thread-safe.
class SumTree {
 public:
  // All zero. `leaves` is a power of two.
  explicit SumTree(int64_t leaves);

  int64_t leaves() const { return levels_.front().size; }
  double leaf(int64_t index) const { return levels_.front().sums[index]; }
  void prefetch(int64_t index) const { __builtin_prefetch(levels_.front().sums + index, 1); }
  // The rest is stale until settle().
  void set(int64_t index, double mass) {
    levels_.front().sums[index] = mass;
    if (stale_.empty() || stale_.back() != index / kFanOut) stale_.push_back(index / kFanOut);
  }
  void settle();

  double total() const { return levels_.back().sums[0]; }
  double smallest() const { return levels_.back().minima[0]; }  // of those that are not zero
  // Turns fractions of the total, counted round the ring from leaf `origin`, into the leaves that
  // they fall in. The total must be above zero. `fractions` is used up.
  void find(int64_t origin, std::span<double> fractions, std::span<int64_t> found) const;

 private:
  static constexpr int64_t kFanOut = 8;

  struct Level {
    int64_t size;
    double* sums;
    double* minima;  // null for the leaves
  };

  void recompute(size_t level, int64_t node);
  double sum_before(int64_t index) const;

  std::vector<Bytes> memory_;
  std::vector<Level> levels_;  // from the leaves to the root
  std::vector<int64_t> stale_;
};

}  // namespace tdstore::core
