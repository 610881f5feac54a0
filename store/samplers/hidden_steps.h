// The hidden steps of each episode, for slices that are chosen by episode and step.
#pragma once

#include <unordered_map>
#include <vector>

#include "store/episodes/trail.h"
#include "store/subsets/members.h"

namespace tdstore::core {

// Not thread-safe.
class HiddenSteps {
 public:
  explicit HiddenSteps(int64_t stride) : stride_(stride) {}

  // The members have been brought up to the trail's window. It costs nothing unless a row has been
  // hidden or shown since the last call.
  void follow(const Trail& trail, const Members& members);

  bool has_any(int64_t episode) const { return !steps_.empty() && steps_.contains(episode); }
  // Whether a slice that starts at `step`, and reaches over `span` steps, has a hidden row.
  bool is_in_slice(int64_t episode, int64_t step, int64_t span) const;

 private:
  int64_t stride_;
  int64_t changes_seen_ = 0;
  std::unordered_map<int64_t, std::vector<int64_t>> steps_;  // ascending, and some may be evicted
};

}  // namespace tdstore::core
