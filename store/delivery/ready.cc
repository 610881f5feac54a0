#include "store/delivery/ready.h"

#include <ranges>

#include "store/os/faults.h"

namespace tdstore::core {

// The position moves back when a hidden row is shown again.
void Ready::follow(const Scene& scene, int64_t wanted, int64_t first) {
  constexpr int64_t kMostNewRows = 1 << 14;
  const IdRange range{scene.rows.position(), scene.rows.window().head};
  changed_.clear();
  if (range.start < ready_.range().start ||
      !scene.reading.list_updated_since(updates_seen_, changed_)) {
    ready_ = lacking_ = {};
    open_.clear();
    ended_.clear();
    changed_.clear();
    unseen_ = 0;
  }
  updates_seen_ = scene.reading.updates();
  ready_.slide_to(range);
  lacking_.slide_to(range);
  if (whole_episodes_ && range.size() > 0) see_late_ends(scene);
  for (const int64_t id : changed_) {
    if (id >= scene.rows.window().tail && id < unseen_) see_changed_row(scene, id);
  }
  unseen_ = std::max(unseen_, range.start);
  const int64_t stop = std::min(range.stop, unseen_ + kMostNewRows);
  for (int64_t found = most_ready(first); unseen_ < stop && found < wanted; ++unseen_) {
    see_new_row(scene, unseen_);
    if (unseen_ >= first && ready_.contains(unseen_)) ++found;
  }
}

void Ready::see_new_row(const Scene& scene, int64_t id) {
  if (!whole_episodes_) {
    judge(scene, id);
    return;
  }
  const Trail trail(scene.session.episodes(), scene.reading);
  const int64_t episode = trail.link(id).episode;
  if (trail.is_marked_last(id)) {
    end_episode(scene, episode, {id});
  } else {
    open_[episode] = id;
  }
}

void Ready::see_changed_row(const Scene& scene, int64_t id) {
  if (!whole_episodes_) {
    if (id >= ready_.range().start) judge(scene, id);
    return;
  }
  const auto found = ended_.find(Trail(scene.session.episodes(), scene.reading).link(id).episode);
  if (found == ended_.end() || found->second.last_id < ready_.range().start) return;
  const EpisodeSeen& seen = found->second;
  const bool still_lacks = lacking_.contains(seen.last_id) &&
                           seen.lacking_id >= scene.rows.window().tail &&
                           !scene.needs.are_met(seen.lacking_id);
  // A unit that is filed as ready is judged again before it is taken.
  if (scene.rows.is_hidden(id) || !(still_lacks || ready_.contains(seen.last_id)))
    judge(scene, seen.last_id);
}

void Ready::see_late_ends(const Scene& scene) {
  const int64_t position = scene.rows.position();
  if (open_.size() + ended_.size() >= crowded_at_) {
    std::erase_if(open_, [&](const auto& episode) { return episode.second < position; });
    std::erase_if(ended_, [&](const auto& episode) { return episode.second.last_id < position; });
    crowded_at_ = 2 * (open_.size() + ended_.size()) + 64;
  }
  const int64_t ends_marked = scene.session.episodes().ends_marked();
  if (std::exchange(ends_marked_, ends_marked) == ends_marked) return;
  const Trail trail(scene.session.episodes(), scene.reading);
  std::vector<std::pair<int64_t, int64_t>> ended;
  std::ranges::copy_if(open_, std::back_inserter(ended), [&](const auto& episode) {
    return episode.second >= position && trail.is_marked_last(episode.second);
  });
  for (const auto& [episode, last_id] : ended) end_episode(scene, episode, {last_id});
}

void Ready::skip_cut_episodes(const Scene& scene, bool is_finished) {
  const int64_t position = scene.rows.position();
  if (open_.empty() || position == scene.rows.window().head) return;
  Trail trail(scene.session.episodes(), scene.reading);
  std::vector<std::pair<int64_t, int64_t>> cut;
  std::ranges::copy_if(open_, std::back_inserter(cut), [&](const auto& episode) {
    return episode.second >= position &&
           (is_finished || trail.is_writer_gone(trail.link(episode.second).writer));
  });
  // Without this, every row of a store that has no episodes would be skipped without a word.
  if (!cut.empty()) scene.session.episodes().require();
  for (const auto& [episode, last_id] : cut) end_episode(scene, episode, {last_id, true});
}

void Ready::end_episode(const Scene& scene, int64_t episode, EpisodeSeen seen) {
  open_.erase(episode);
  ended_.insert_or_assign(episode, seen);
  judge(scene, seen.last_id);
}

std::optional<Ready::Lack> Ready::judge(const Scene& scene, int64_t last_id) {
  std::optional<Lack> lack;
  unit_.clear();
  if (whole_episodes_) {
    lack = judge_episode(scene, last_id);
  } else if (!scene.rows.is_done(last_id) && scene.rows.hold(last_id).member == 0) {
    unit_.push_back(last_id);
    if (const int32_t table = scene.needs.lacking(last_id); table != kNotLate)
      lack = {last_id, table};
  }
  ready_.set(last_id, !unit_.empty() && !lack);
  lacking_.set(last_id, lack.has_value());
  return lack;
}

// A death or a power loss can leave only some of an episode's rows acknowledged. It then comes
// whole again. The fills are looked at last, because an earlier stage leaves what it skips
// unfilled.
std::optional<Ready::Lack> Ready::judge_episode(const Scene& scene, int64_t last_id) {
  const Trail trail(scene.session.episodes(), scene.reading);
  const Ledger::Rows& rows = scene.rows;
  EpisodeSeen& seen = ended_.try_emplace(trail.link(last_id).episode, last_id).first->second;
  bool is_done = true;
  bool is_held = false;
  bool is_whole = !seen.is_cut;
  for (int64_t id = last_id; id != kNoRow; id = trail.behind(id, 1)) {
    unit_.push_back(id);
    is_done = is_done && rows.is_done(id);
    // Nobody releases a dead member's rows below the position.
    is_held = is_held || (id >= rows.position() && rows.hold(id).member != 0);
    is_whole = is_whole && !rows.is_hidden(id);
  }
  std::ranges::reverse(unit_);
  is_whole = is_whole && trail.is_start(unit_.front());
  if (!is_done && !is_held && !is_whole) skip_episode(scene);
  if (is_done || is_held || !is_whole) unit_.clear();
  for (const int64_t id : std::views::reverse(unit_)) {
    if (const int32_t table = scene.needs.lacking(id); table != kNotLate)
      return Lack{seen.lacking_id = id, table};
  }
  return std::nullopt;
}

void Ready::skip_episode(const Scene& scene) const {
  Ledger::Header& header = scene.ledger.header();
  Consumers& consumers = scene.session.consumers();
  consumers.count_change();
  int64_t skipped = 0;
  for (const int64_t id : unit_) {
    skipped += scene.rows.is_done(id) ? 0 : 1;
    os::step("skip: before a stamp");
    scene.rows.acknowledge(id);
  }
  header.skipped_rows.set(header.skipped_rows.get() + skipped);
  header.skipped_episodes.set(header.skipped_episodes.get() + 1);
  consumers.count_change();
  scene.session.ring().signal(Signal::room);
}

int64_t Ready::pick(const Scene& scene, int64_t wanted, int64_t first, std::vector<int64_t>& ids) {
  int64_t found = 0;
  for (IdRange left{first, format::kMaxRows}; found < wanted;) {
    const std::vector<int64_t> units = ready_.list(left, wanted - found);
    if (units.empty()) break;
    for (const int64_t last_id : units) {
      judge(scene, last_id);
      if (!ready_.contains(last_id)) continue;
      ids.insert(ids.end(), unit_.begin(), unit_.end());
      ++found;
    }
    left.start = units.back() + 1;
  }
  return found;
}

std::optional<Ready::Lack> Ready::oldest_lack(const Scene& scene) {
  while (lacking_.size() > 0) {
    if (const std::optional<Lack> lack = judge(scene, lacking_.at(0))) return lack;
  }
  return std::nullopt;
}

}  // namespace tdstore::core
