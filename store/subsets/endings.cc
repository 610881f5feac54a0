#include "store/subsets/endings.h"

namespace tdstore::core {

void Endings::slide_to(IdRange range) {
  kept_.slide_to(range);
  open_.slide_to(range);
}

void Endings::add_rows(const Reading& reading, IdRange ids) {
  const Trail trail(session_.episodes(), reading);
  std::vector<uint8_t> is_open(ids.size(), 1);
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    const int64_t previous = trail.link(id).previous;
    if (previous >= ids.start && previous < id) {
      is_open[previous - ids.start] = 0;
    } else if (previous < id && open_.contains(previous)) {
      open_.set(previous, false);
    }
  }
  open_.set(ids.start, is_open);
}

// A torn link can lead only to older rows, which are evicted too.
bool Endings::judge(const Reading& reading, std::span<const int64_t> ids,
                    const std::function<void(int64_t id)>& changed) {
  const Trail trail(session_.episodes(), reading);
  std::vector<int64_t> last_rows;
  for (const int64_t id : ids) {
    if (trail.is_marked_last(id)) last_rows.push_back(id);
  }
  std::vector<uint8_t> passes(last_rows.size(), 1);
  if (!conditions_.test(reading, last_rows, passes)) return false;
  for (size_t i = 0; i < last_rows.size(); ++i) {
    open_.set(last_rows[i], false);
    // An episode's rows are all kept or all dropped, so this stops at once if nothing changes.
    for (int64_t id = last_rows[i]; id >= kept_.range().start && kept_.set(id, passes[i] != 0);) {
      changed(id);
      const int64_t previous = trail.link(id).previous;
      id = previous < id ? previous : kNoRow;
    }
  }
  return true;
}

bool Endings::judge_late_ends(const Reading& reading,
                              const std::function<void(int64_t id)>& changed) {
  const int64_t ends_marked = session_.episodes().ends_marked();
  if (ends_marked == ends_marked_) return true;
  if (!judge(reading, open_.list(open_.range()), changed)) return false;
  ends_marked_ = ends_marked;
  return true;
}

}  // namespace tdstore::core
