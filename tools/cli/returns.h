// The sums of episodes' rewards.
#pragma once

#include "store/convert/episodes.h"
#include "tools/cli/commands.h"

namespace tdstore::cli {

class Returns {
 public:
  // The key is --reward-key, or else "reward" or "rewards", under "next" or else at the root. Both
  // must outlive it.
  Returns(convert::Source& source, const convert::Episodes& episodes, const Arguments& arguments);

  bool exist() const { return leaf_.has_value(); }
  // Of its live rows, and of every element of each. None without a key, or if it has been evicted.
  std::optional<double> of(const Episode& episode) const;

 private:
  convert::Source& source_;
  const convert::Episodes& episodes_;
  std::optional<size_t> leaf_;
};

}  // namespace tdstore::cli
