#include "store/episodes/catalogue.h"

#include <algorithm>
#include <array>

#include "format/golden_ratio.h"
#include "store/episodes/catalogue_file.h"

namespace tdstore::core {
namespace {

constexpr int64_t kScanRows = 2048;
constexpr int64_t kLongScanRows = 1 << 15;
constexpr int kManyEpisodes = 256;      // that are open at once
constexpr size_t kCachedStarts = 1024;  // few are long, since those for many lengths are shared
constexpr int64_t kRecordBytes = sizeof(EpisodeRecord) + 64;

int64_t memory_of(const EpisodeRecord& episode) {
  return kRecordBytes + std::ssize(episode.waypoints) * int64_t{sizeof(Waypoint)};
}

}  // namespace

Catalogue::Catalogue(Ring& ring, const Window& window, int64_t max_bytes)
    : home_(ring.home()), generation_(ring.generation()) {
  if (home_.is_foreign()) return;
  head_ = read_catalogue_file(ring, window, [&](EpisodeRecord&& episode) {
    bytes_ += memory_of(episode);
    if (bytes_ >= max_bytes) return;
    episode.is_unseen = !episode.has_ended;
    if (episode.is_unseen) unseen_.insert(unseen_.end(), episode.id);
    records_.emplace_hint(records_.end(), episode.id, std::move(episode));
  });
}

Catalogue::Catalogue(Ring& ring, Trail& trail, IdRange ids)
    : home_(ring.home()),
      generation_(ring.generation()),
      ids_(ids),
      head_(std::max(ids.start, trail.window().tail)) {
  os::before_long_work();
  const int64_t first = head_;
  // An episode that has lost its first rows may go on anywhere in the window. Any other begins
  // among `ids`, and its later rows can be followed from there.
  if (trail.reading().is_whole(ids.start)) {
    scan_to(trail, std::min(ids.stop, trail.window().head));
    for (const int64_t id : std::set(unseen_)) {
      EpisodeRecord& episode = records_.at(id);
      for (int64_t row = 0; (row = trail.next(episode.last.id)) != kNoRow;)
        episode.add(row, trail.link(row));
      changed(episode, true);
    }
    if (trail.reading().is_whole(ids.start)) return;
    records_.clear();
    unseen_.clear();
    head_ = first;
  }
  scan_to(trail, trail.window().head);
  evict(trail);
}

void Catalogue::scan_to(const Trail& trail, int64_t stop, int64_t max_bytes) {
  if (stop - head_ >= kLongScanRows) os::before_long_work();
  for (int64_t scans = 1; head_ < stop && bytes_ < max_bytes; ++scans) {
    scan(trail, std::min(head_ + kScanRows, stop));
    if (scans % 1024 == 0) os::check_interrupt();
  }
}

void Catalogue::changed(EpisodeRecord& episode, bool is_live) {
  for (Starts& starts : starts_) starts.update(episode, is_live);
  if (index_ && !index_->set(episode.id, is_live ? &episode : nullptr)) index_.reset();
  episode.is_unseen = is_live && !episode.has_ended;
  if (episode.is_unseen) {
    unseen_.insert(episode.id);
    return;
  }
  unseen_.erase(episode.id);
  for (auto& [writer, ids] : waiting_) ids.erase(episode.id);
}

// With thousands of streams, each row changes another episode, and nearly never any list.
template <class Change>
void Catalogue::change(EpisodeRecord& episode, const Change& apply) {
  const bool is_simple = starts_.size() <= 1;
  const auto count = [&] { return starts_.empty() ? 0 : starts_.front().need.count_for(episode); };
  const int64_t before = count();
  const bool had_ended = episode.has_ended;
  apply();
  if (!is_simple || count() != before || episode.has_ended != had_ended ||
      episode.is_unseen == episode.has_ended)
    changed(episode, true);
}

// Copies the links, and visits those whose rows are still whole afterwards.
template <class Visit>
void Catalogue::for_each_link(const Trail& trail, IdRange ids, const Visit& visit) {
  constexpr int64_t kAhead = 8;
  std::array<Link, kScanRows> links;  // NOLINT(*-member-init)
  for (int64_t id = ids.start; id < ids.stop; ++id) links[id - ids.start] = trail.link(id);
  for (int64_t at = std::max<int64_t>(trail.reading().oldest_whole() - ids.start, 0);
       at < ids.size(); ++at) {
    if (index_ && at + 2 * kAhead < ids.size() && links[at + kAhead].episode != links[at].episode) {
      index_->prefetch(links[at + 2 * kAhead].episode);
      if (const EpisodeRecord* coming = index_->find(links[at + kAhead].episode)) {
        __builtin_prefetch(coming);
        __builtin_prefetch(&coming->has_ended);
      }
    }
    visit(ids.start + at, links[at]);
  }
}

void Catalogue::scan(const Trail& trail, int64_t stop) {
  if (std::ssize(unseen_) >= kManyEpisodes && !starts_.empty()) index_records();
  std::array<EpisodeRecord*, 256> recent{};
  std::vector<EpisodeRecord*> touched;
  for_each_link(trail, {head_, stop}, [&](int64_t id, const Link& link) {
    if (link.episode < 0 || id - link.episode < static_cast<int64_t>(link.step) ||
        (link.step == 0) != (link.episode == id)) {
      fail<CorruptError>(
          "the episode link of row {} of {} is damaged; `tdstore recover` saves "
          "the whole rows",
          id, home_.name());
    }
    if (link.episode < ids_.start || link.episode >= ids_.stop) return;
    EpisodeRecord* episode = index_ ? index_->find(link.episode) : nullptr;
    if (episode != nullptr && link.previous != id - 1) {
      change(*episode, [&] { episode->add(id, link); });
    } else {
      EpisodeRecord*& known =
          recent[(static_cast<uint64_t>(link.episode) * format::kGoldenRatio) >> 56];
      if (known == nullptr || known->id != link.episode) {
        const size_t count = records_.size();
        known = episode != nullptr ? episode
                                   : &records_.try_emplace(records_.end(), link.episode)->second;
        if (records_.size() > count) {
          *known = {.id = link.episode, .last = {-2, kNoRow}};
          bytes_ += kRecordBytes;
        }
        touched.push_back(known);
      }
      (episode = known)->add(id, link);
    }
    if (!episode->is_unbroken_to(episode->last) && link.step % 32 == 0) bytes_ += sizeof(Waypoint);
  });
  for (EpisodeRecord* episode : touched) changed(*episode, true);
  head_ = stop;
}

// The first live rows of many interleaved episodes lie just after the tail. Reading those in order
// is much quicker than following each episode back to there.
void Catalogue::find_first_live_rows(const Trail& trail) {
  const int64_t tail = trail.window().tail;
  for (int64_t start = tail, found = kManyEpisodes;
       index_ && found >= kManyEpisodes && start < head_; start += kScanRows) {
    found = 0;
    for_each_link(
        trail, {start, std::min(start + kScanRows, head_)}, [&](int64_t id, const Link& link) {
          EpisodeRecord* episode = index_ && link.episode < tail && link.previous < tail
                                       ? index_->find(link.episode)
                                       : nullptr;
          if (episode == nullptr || episode->first.id >= tail) return;
          change(*episode,
                 [&] { episode->evict(trail, Waypoint{static_cast<int64_t>(link.step), id}); });
          ++found;
        });
  }
}

// An episode's id is its first row's, so those that have lost rows come first.
void Catalogue::evict(const Trail& trail) {
  const int64_t tail = trail.window().tail;
  if (tail == tail_) return;
  if (tail - tail_ >= kManyEpisodes && std::ssize(unseen_) >= kManyEpisodes)
    find_first_live_rows(trail);
  for (auto place = records_.begin(); place != records_.end() && place->first < tail;) {
    EpisodeRecord& episode = place->second;
    const bool is_live = episode.last.id >= tail;
    if (episode.first.id < tail) {
      if (is_live) episode.evict(trail);
      changed(episode, is_live);
    }
    if (!is_live) bytes_ -= memory_of(episode);
    place = is_live ? std::next(place) : records_.erase(place);
  }
  tail_ = tail;
}

void Catalogue::advance(const Trail& trail, int64_t max_bytes) {
  const Window& window = trail.window();
  head_ = std::max(head_, window.tail);
  scan_to(trail, window.head, max_bytes);
  evict(trail);
}

void Catalogue::find_ends(Trail& trail, int64_t ends_marked) {
  const bool has_new_marks = std::exchange(ends_marked_, ends_marked) != ends_marked;
  for (auto filed = waiting_.begin(); filed != waiting_.end();) {
    const bool is_due =
        filed->second.empty() || has_new_marks || trail.is_writer_gone(filed->first);
    if (is_due) unseen_.merge(filed->second);
    filed = is_due ? waiting_.erase(filed) : std::next(filed);
  }
  for (const int64_t id : std::exchange(unseen_, {})) {
    EpisodeRecord& episode = records_.at(id);
    episode.is_unseen = false;
    // Rows that were lapped during a scan are missing, so the last one known may have a successor.
    episode.has_ended = trail.next(episode.last.id) == kNoRow && trail.is_end(episode.last.id);
    if (episode.has_ended) {
      const bool is_marked = trail.successor(episode.last.id) == format::end_mark(episode.last.id);
      episode.later_end = is_marked ? EndedBy::call : EndedBy::writer;
      changed(episode, true);
    } else {
      waiting_[trail.link(episode.last.id).writer].insert(id);
    }
  }
}

void Catalogue::index_records() {
  if (index_) return;
  index_.emplace(records_.size());
  for (auto& [id, episode] : records_) index_->set(id, &episode);
}

Starts& Catalogue::starts(const SliceNeed& need) {
  const auto known = std::ranges::find(starts_, need, &Starts::need);
  if (known != starts_.end()) {
    starts_.splice(starts_.begin(), starts_, known);
    return starts_.front();
  }
  if (starts_.size() == kCachedStarts) starts_.pop_back();
  Starts& starts = starts_.emplace_front(need);
  for (const auto& [id, episode] : records_) starts.update(episode, true);
  return starts;
}

}  // namespace tdstore::core
