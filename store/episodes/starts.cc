#include "store/episodes/starts.h"

#include <algorithm>

namespace tdstore::core {

void Starts::update(const EpisodeRecord& episode, bool is_live) {
  set({episode.id, &episode, is_live ? need.count_for(episode) : 0, 0});
}

void Starts::set(const Item& item) {
  const int64_t count = item.count;
  const auto place = items_.empty() || items_.back().id < item.id
                         ? items_.end()
                         : std::ranges::lower_bound(items_, item.id, {}, &Item::id);
  const bool is_listed = place != items_.end() && place->id == item.id;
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
    items_.insert(place, item);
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

std::pair<const Starts::Item*, int64_t> Starts::find(int64_t index) const {
  const int64_t offset = items_.front().offset + index;
  const Item& item = *(std::ranges::upper_bound(items_, offset, {}, &Item::offset) - 1);
  return {&item, offset - item.offset};
}

Starts::Start Starts::start(int64_t index) {
  const auto [item, place] = find(index);
  return {item->episode, item->episode->first.step + place};
}

std::pair<int64_t, int64_t> Starts::place(int64_t index) {
  const auto [item, place] = find(index);
  return {item->id, place};
}

}  // namespace tdstore::core
