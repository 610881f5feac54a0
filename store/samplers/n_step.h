// Transitions over several steps, computed while sampling.
#pragma once

#include "store/episodes/trail.h"
#include "store/ring/read.h"
#include "store/samplers/layout.h"

namespace tdstore::core {

// A transition's path is the ids of its steps, and then kNoRow if its episode ends early.
class Transitions {
 public:
  Transitions(Session& session, const Layout& layout, const NStep& options);

  // Fills the path of row `id`. False if its future is not written yet.
  bool trace(Trail& trail, int64_t id, std::span<int64_t> path) const;

  // `batch` has the columns of `from_first` and `from_last` allocated. False if the read must start
  // again.
  bool copy(const Reading& reading, const Layout& layout, std::span<const int64_t> paths,
            const Allocator& allocator, Batch& batch) const;

  const int64_t steps;
  Selection from_first;
  Selection from_last;

 private:
  template <class T>
  void sum_rewards(const Batch& along, std::span<const int64_t> lengths, std::byte* out) const;

  std::vector<double> discounts_;  // by the number of steps
  Selection along_path_;           // the reward at position 1, and any terminated flag at 2
  std::optional<Flag> terminated_;
  DType reward_dtype_;
  int64_t reward_elements_;
  int32_t reward_position_ = 0;
};

}  // namespace tdstore::core
