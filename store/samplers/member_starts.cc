#include "store/samplers/member_starts.h"

#include <algorithm>

namespace tdstore::core {

// An episode's id is its first row's, so those that have lost rows come first.
void MemberStarts::evict(int64_t tail) {
  for (auto episode = episodes_.begin(); episode != episodes_.end() && episode->id < tail;) {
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
  failed_tries_ = 0;
  listings_.clear();

  const Window& window = trail.window();
  const Members::Changes changes = members_.take_changes();
  if (changes.are_unknown) {
    episodes_.clear();
    head_ = 0;
  }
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
}

MemberStarts::EpisodeStarts MemberStarts::starts_in(const EpisodeRows& episode,
                                                    const SliceNeed& need) const {
  const EpisodeRecord* record = catalogue_->find(episode.id);
  if (record == nullptr) return {};
  const auto from_step = [&](int64_t step) {
    return std::ranges::lower_bound(episode.rows, step, {}, &Waypoint::step);
  };
  const int64_t first = record->first.step;
  return {record, {from_step(first), from_step(first + need.starts_in(*record))}};
}

std::optional<Starts::Start> MemberStarts::try_once(Draws& draws, const SliceNeed& need,
                                                    bool by_episode) const {
  if (by_episode) {
    const EpisodeStarts starts = starts_in(episodes_[draws.below(std::ssize(episodes_))], need);
    if (starts.rows.empty()) return std::nullopt;
    return Starts::Start{starts.episode, starts.rows[draws.below(std::ssize(starts.rows))].step};
  }
  const Link link = trail_->link(members_.ids().at(draws.below(members_.ids().size())));
  const EpisodeRecord* record = catalogue_->find(link.episode);
  const auto step = static_cast<int64_t>(link.step);
  if (record == nullptr || step < record->first.step ||
      step - record->first.step >= need.starts_in(*record))
    return std::nullopt;
  return Starts::Start{record, step};
}

const MemberStarts::Listing& MemberStarts::list(const SliceNeed& need) {
  const auto [known, is_new] = listings_.try_emplace(need.span);
  Listing& listing = known->second;
  if (!is_new) return listing;
  for (const EpisodeRows& episode : episodes_) {
    EpisodeStarts starts = starts_in(episode, need);
    if (starts.rows.empty()) continue;
    starts.total_before = std::exchange(listing.total, listing.total + std::ssize(starts.rows));
    listing.episodes.push_back(starts);
  }
  return listing;
}

// It tries at random until the failures have cost as much as listing the starts would.
std::optional<Starts::Start> MemberStarts::draw(Draws& draws, const SliceNeed& need,
                                                bool by_episode) {
  if (!listings_.contains(need.span)) {
    for (; failed_tries_ < std::ssize(episodes_); ++failed_tries_) {
      if (const std::optional<Starts::Start> start = try_once(draws, need, by_episode))
        return start;
    }
    failed_tries_ = 0;
  }
  const Listing& listing = list(need);
  if (listing.total == 0) return std::nullopt;
  if (by_episode) {
    const EpisodeStarts& starts = listing.episodes[draws.below(std::ssize(listing.episodes))];
    return Starts::Start{starts.episode, starts.rows[draws.below(std::ssize(starts.rows))].step};
  }
  const int64_t index = draws.below(listing.total);
  const EpisodeStarts& starts =
      *(std::ranges::upper_bound(listing.episodes, index, {}, &EpisodeStarts::total_before) - 1);
  return Starts::Start{starts.episode, starts.rows[index - starts.total_before].step};
}

int64_t MemberStarts::count(const SliceNeed& need, bool by_episode) {
  const Listing& listing = list(need);
  return by_episode ? std::ssize(listing.episodes) : listing.total;
}

}  // namespace tdstore::core
