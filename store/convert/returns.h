// The sums of episodes' rewards.
#pragma once

#include "store/convert/episodes.h"

namespace tdstore::convert {

class Returns {
 public:
  // The key is `named`, or else "reward" or "rewards", under "next" or else at the root. The source
  // and the episodes must outlive it.
  Returns(Source& source, const Episodes& episodes, const std::optional<Key>& named = {});

  bool exist() const { return leaf_.has_value(); }
  std::optional<size_t> leaf() const { return leaf_; }
  // Of its live rows, and of every element of each. None without a key, if a late reward is
  // missing, or if a row has been evicted since the episode was listed.
  std::optional<double> of(const Episode& episode) const { return of({&episode, 1})[0]; }
  // Much faster for many short episodes.
  std::vector<std::optional<double>> of(std::span<const Episode> episodes) const;

 private:
  // Throws EvictedError.
  void sum(std::span<const Episode> episodes, std::span<std::optional<double>> sums) const;
  void sum_live(std::span<const Episode> episodes, std::span<std::optional<double>> sums) const;

  Source& source_;
  const Episodes& episodes_;
  std::optional<size_t> leaf_;
  bool is_late_ = false;
};

}  // namespace tdstore::convert
