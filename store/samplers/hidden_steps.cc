#include "store/samplers/hidden_steps.h"

#include <algorithm>

namespace tdstore::core {

void HiddenSteps::follow(const Trail& trail, const Members& members) {
  constexpr int64_t kChunkRows = 1 << 16;
  if (changes_seen_ == members.hiding_changes()) return;
  steps_.clear();
  const IdSet* hidden = members.hidden();
  for (IdRange left = trail.window().ids(); hidden != nullptr;) {
    const std::vector<int64_t> ids = hidden->list(left, kChunkRows);
    for (const int64_t id : ids) {
      const Link link = trail.link(id);
      if (trail.reading().is_whole(id))
        steps_[link.episode].push_back(static_cast<int64_t>(link.step));
    }
    if (std::ssize(ids) < kChunkRows) break;
    left.start = ids.back() + 1;
    os::before_long_work();
    os::check_interrupt();
  }
  changes_seen_ = members.hiding_changes();
}

bool HiddenSteps::is_in_slice(int64_t episode, int64_t step, int64_t span) const {
  if (!has_any(episode)) return false;
  const std::vector<int64_t>& steps = steps_.at(episode);
  for (auto hidden = std::ranges::lower_bound(steps, step);
       hidden != steps.end() && *hidden - step < span; ++hidden) {
    if ((*hidden - step) % stride_ == 0) return true;
  }
  return false;
}

}  // namespace tdstore::core
