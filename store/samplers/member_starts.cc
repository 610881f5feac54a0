#include "store/samplers/member_starts.h"

#include <algorithm>

namespace tdstore::core {

// An episode's id is its first row's, so those that have lost rows come first.
void MemberStarts::evict(int64_t tail) {
  for (auto episode = episodes_.begin(); episode != episodes_.end() && episode->id < tail;) {
    note_change(episode->id);
    std::vector<Waypoint>& rows = episode->rows;
    const auto live = std::ranges::lower_bound(rows, tail, {}, &Waypoint::id);
    if (live - rows.begin() > std::ssize(rows) / 2) rows.erase(rows.begin(), live);
    episode = rows.empty() ? episodes_.erase(episode) : std::next(episode);
  }
}

// Lists row `id` or takes it off the list, as the subset now says.
void MemberStarts::place(int64_t id) {
  const Link link = trail_->link(id);
  if (!trail_->reading().is_whole(id)) return;
  note_change(link.episode);
  const bool is_member = members_.ids().contains(id);
  auto episode = std::ranges::lower_bound(episodes_, link.episode, {}, &EpisodeRows::id);
  if (episode == episodes_.end() || episode->id != link.episode) {
    if (!is_member) return;
    episode = episodes_.insert(episode, {link.episode});
  }
  std::vector<Waypoint>& rows = episode->rows;
  const auto row = std::ranges::lower_bound(rows, id, {}, &Waypoint::id);
  if (is_member == (row != rows.end() && row->id == id)) return;
  is_member ? rows.insert(row, {static_cast<int64_t>(link.step), id}) : rows.erase(row);
  if (rows.empty()) episodes_.erase(episode);
}

void MemberStarts::follow(const Trail& trail, Catalogue& catalogue) {
  constexpr int64_t kChunkRows = 1 << 14;
  catalogue.index_records();
  trail_ = &trail;
  catalogue_ = &catalogue;
  visible_starts_.clear();

  const Window& window = trail.window();
  const Members::Changes changes = members_.take_changes();
  if (changes.are_unknown) {
    episodes_.clear();
    head_ = 0;
  }
  // Counting afresh is then the quicker way.
  if (std::exchange(hiding_seen_, members_.hiding_changes()) != members_.hiding_changes() ||
      changes.are_unknown || window.head - head_ > std::ssize(episodes_) + kChunkRows)
    lists_.clear();
  // A new row lengthens its episode, even if it is not in the subset.
  for (int64_t id = std::max(head_, window.tail); id < window.head && !lists_.empty(); ++id)
    note_change(trail.link(id).episode);
  for (const int64_t id : changes.ids) {
    if (id >= window.tail && id < head_) place(id);
  }
  while (head_ < window.head) {
    const std::vector<int64_t> added = members_.ids().list({head_, window.head}, kChunkRows);
    for (const int64_t id : added) place(id);
    head_ = std::ssize(added) < kChunkRows ? window.head : added.back() + 1;
    if (head_ == window.head) break;
    os::before_long_work();
    os::check_interrupt();
  }
  evict(window.tail);
  for (const int64_t episode : std::exchange(changed_, {})) {
    for (auto& [span, starts] : lists_) recount(starts, episode);
  }
}

void MemberStarts::note_change(int64_t episode) {
  if (!lists_.empty()) changed_.insert(episode);
}

void MemberStarts::recount(Starts& list, int64_t episode) {
  const EpisodeStarts starts = starts_in(episode, list.need);
  list.set(episode, std::ssize(starts.rows));
  // An episode can end, and so become complete, without getting another row.
  if (list.need.complete_only && starts.episode != nullptr && !starts.episode->has_ended)
    changed_.insert(episode);
}

MemberStarts::EpisodeStarts MemberStarts::starts_in(int64_t episode, const SliceNeed& need) {
  const auto listed = std::ranges::lower_bound(episodes_, episode, {}, &EpisodeRows::id);
  if (listed == episodes_.end() || listed->id != episode) return {};
  const EpisodeRecord* record = catalogue_->find(episode);
  if (record == nullptr) return {};
  const auto from_step = [&](int64_t step) {
    return std::ranges::lower_bound(listed->rows, step, {}, &Waypoint::step);
  };
  const int64_t first = record->first.step;
  const std::span<const Waypoint> rows(from_step(first),
                                       from_step(first + need.starts_in(*record)));
  if (rows.empty() || !hidden_.has_any(episode)) return {record, rows};
  const auto [visible, is_new] = visible_starts_.try_emplace({episode, need.span});
  if (is_new) {
    std::ranges::copy_if(rows, std::back_inserter(visible->second), [&](const Waypoint& row) {
      return !hidden_.is_in_slice(episode, row.step, need.span);
    });
  }
  return {record, visible->second};
}

Starts& MemberStarts::list(const SliceNeed& need) {
  const auto [known, is_new] = lists_.try_emplace(need.span, need);
  if (is_new) {
    for (const EpisodeRows& episode : episodes_) recount(known->second, episode.id);
  }
  return known->second;
}

std::optional<Starts::Start> MemberStarts::try_draw(Draws& draws, const SliceNeed& listed,
                                                    const SliceNeed& need, bool by_episode) {
  Starts& from = list(listed);
  auto [episode, place] = by_episode ? std::pair(from.id(draws.below(from.episodes())), int64_t{0})
                                     : from.place(draws.below(from.total()));
  const EpisodeStarts starts = starts_in(episode, need);
  if (place >= std::ssize(starts.rows)) {
    recount(from, episode);  // in case a torn link hid a change, which would make this loop forever
    return std::nullopt;
  }
  if (by_episode) place = draws.below(std::ssize(starts.rows));
  return Starts::Start{starts.episode, starts.rows[place].step};
}

int64_t MemberStarts::count(const SliceNeed& need, bool by_episode) {
  Starts& starts = list(need);
  return by_episode ? starts.episodes() : starts.total();
}

}  // namespace tdstore::core
