// Transitions over several steps, computed while sampling.
#pragma once

#include "store/rows/driver.h"
#include "store/samplers/layout.h"

namespace tdstore::core {

// A transition's path is the ids of its steps, and then kNoRow if its episode ends early.
class Transitions {
 public:
  Transitions(Session& session, const Layout& layout, const NStep& options);

  // Fills the path of row `id`. False if its future is not written yet.
  bool trace(Trail& trail, int64_t id, std::span<int64_t> path) const;
  // The start of a path, up to its first terminated step. The transition uses no other row.
  std::span<const int64_t> rows_of(const Trail& trail, std::span<const int64_t> path) const;

  // A path also ends at a terminated step, so this first reads the rewards and flags along the
  // paths. Returns nothing if the read must start again.
  std::optional<Plan> plan(Session& session, const Reading& reading, const Layout& layout,
                           std::span<const int64_t> paths, const Allocator& allocator) const;

  const int64_t steps;

 private:
  template <class T>
  void sum_rewards(const Batch& along, std::span<const int64_t> lengths, std::byte* out) const;

  Selection from_first_;  // the keys that come from a transition's first step
  Selection from_last_;
  std::vector<double> discounts_;  // by the number of steps
  Selection along_path_;           // the reward at position 1, and any terminated flag at 2
  std::optional<Flag> terminated_;
  DType reward_dtype_;
  int64_t reward_elements_;
  int32_t reward_position_ = 0;
};

}  // namespace tdstore::core
