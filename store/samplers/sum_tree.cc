#include "store/samplers/sum_tree.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "store/memory/buffer_pool.h"

namespace tdstore::core {
namespace {

constexpr double kNoMinimum = std::numeric_limits<double>::infinity();

// Without a branch, which would be mispredicted.
double drawn_part(double mass) { return 0.5 * (mass + std::abs(mass)); }

}  // namespace

SumTree::SumTree(int64_t leaves) {
  const auto filled = [&](int64_t size, double value) {
    const int64_t padded = std::max(size, kFanOut);
    auto* nodes = reinterpret_cast<double*>(
        memory_.emplace_back(allocate_bytes(padded * int64_t{sizeof(double)})).get());
    std::fill_n(nodes, padded, value);
    return nodes;
  };
  levels_.push_back({leaves, filled(leaves, 0), nullptr});
  do {
    const int64_t size = std::max<int64_t>(levels_.back().size / kFanOut, 1);
    levels_.push_back({size, filled(size, 0), filled(size, kNoMinimum)});
  } while (levels_.back().size > 1);
}

void SumTree::recompute(size_t level, int64_t node) {
  const Level& below = levels_[level - 1];
  std::array<double, kFanOut> sums{};
  std::array<double, kFanOut> minima{};
  for (int64_t i = 0; i < kFanOut; ++i) {
    const double mass = below.sums[node * kFanOut + i];
    sums[i] = level == 1 ? drawn_part(mass) : mass;
    minima[i] = level > 1   ? below.minima[node * kFanOut + i]
                : mass == 0 ? kNoMinimum
                            : std::abs(mass);
  }
  for (int64_t half = kFanOut / 2; half > 0; half /= 2) {
    for (int64_t i = 0; i < half; ++i) {
      sums[i] += sums[i + half];
      minima[i] = std::min(minima[i], minima[i + half]);
    }
  }
  levels_[level].sums[node] = sums[0];
  levels_[level].minima[node] = minima[0];
}

void SumTree::settle() {
  for (size_t level = 1; level < levels_.size() && !stale_.empty(); ++level) {
    const Level& nodes = levels_[level];
    if (std::ssize(stale_) > nodes.size) {
      stale_.resize(nodes.size);
      for (int64_t node = 0; node < nodes.size; ++node) stale_[node] = node;
    }
    for (const int64_t node : stale_) {
      __builtin_prefetch(nodes.sums + node, 1);
      __builtin_prefetch(nodes.minima + node, 1);
    }
    size_t parents = 0;
    for (const int64_t node : stale_) {
      recompute(level, node);
      if (parents == 0 || stale_[parents - 1] != node / kFanOut) stale_[parents++] = node / kFanOut;
    }
    stale_.resize(parents);
  }
  stale_.clear();
}

double SumTree::sum_before(int64_t index) const {
  double sum = 0;
  for (const Level& level : levels_) {
    for (int64_t i = index / kFanOut * kFanOut; i < index; ++i) sum += drawn_part(level.sums[i]);
    index /= kFanOut;
  }
  return sum;
}

// All draws go down a level together, so that their cache misses overlap.
void SumTree::find(int64_t origin, std::span<double> fractions, std::span<int64_t> found) const {
  const double before = sum_before(origin);
  for (double& target : fractions) {
    target = target * total() + before;
    if (target >= total()) target -= total();
  }
  std::ranges::fill(found, 0);
  for (size_t level = levels_.size() - 1; level-- > 0;) {
    const double* nodes = levels_[level].sums;
    const double* deeper = level == 0 ? nullptr : levels_[level - 1].sums;
    for (size_t draw = 0; draw < found.size(); ++draw) {
      const double* children = nodes + found[draw] * kFanOut;
      const double target = fractions[draw];
      std::array<double, kFanOut> starts{};
      int64_t child = 0;
      for (int64_t i = 1; i < kFanOut; ++i) {
        starts[i] = starts[i - 1] + drawn_part(children[i - 1]);
        child += starts[i] <= target ? 1 : 0;
      }
      // Rounding can carry a target past the last child that has mass.
      while (child > 0 && !(children[child] > 0)) --child;
      fractions[draw] = target - starts[child];
      found[draw] = found[draw] * kFanOut + child;
      if (deeper != nullptr) __builtin_prefetch(deeper + found[draw] * kFanOut);
    }
  }
}

}  // namespace tdstore::core
