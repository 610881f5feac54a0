#include "store/episodes/starts.h"

#include <algorithm>

namespace tdstore::core {

void Starts::update(const EpisodeRecord& episode, bool is_live) {
  const int64_t count = is_live ? need.starts_in(episode) : 0;
  const auto place = items_.empty() || items_.back().id < episode.id
                         ? items_.end()
                         : std::ranges::lower_bound(items_, episode.id, {}, &Item::id);
  const bool is_listed = place != items_.end() && place->id == episode.id;
  if (count == (is_listed ? place->count : 0)) return;

  const int64_t index = place - items_.begin();
  if (index - summed_.start < summed_.stop - index) {
    const int64_t growth = is_listed ? (count == 0 ? -1 : 0) : 1;
    summed_ = {std::max(summed_.start, index + (is_listed ? 1 : 0)) + growth,
               summed_.stop + growth};
  } else {
    summed_.stop = std::min(summed_.stop, index);
  }
  if (!is_listed) {
    items_.insert(place, {episode.id, &episode, count, 0});
  } else if (count == 0) {
    items_.erase(place);
  } else {
    place->count = count;
  }
  if (summed_.size() <= 0) summed_ = {};
}

int64_t Starts::total() {
  if (items_.empty()) return 0;
  if (summed_.size() == 0) {
    items_[0].offset = 0;
    summed_ = {0, 1};
  }
  for (; summed_.start > 0; --summed_.start)
    items_[summed_.start - 1].offset =
        items_[summed_.start].offset - items_[summed_.start - 1].count;
  for (; summed_.stop < episodes(); ++summed_.stop)
    items_[summed_.stop].offset = items_[summed_.stop - 1].offset + items_[summed_.stop - 1].count;
  return items_.back().offset + items_.back().count - items_.front().offset;
}

Starts::Start Starts::start(int64_t index) {
  const int64_t offset = items_.front().offset + index;
  const Item& item = *(std::ranges::upper_bound(items_, offset, {}, &Item::offset) - 1);
  return {item.episode, item.episode->first.step + offset - item.offset};
}

}  // namespace tdstore::core
