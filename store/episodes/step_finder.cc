#include "store/episodes/step_finder.h"

#include <algorithm>
#include <cmath>

namespace tdstore::core {
namespace {

// Following more links than this takes longer than a search of the catalogue.
constexpr int64_t kLongestWalk = 64;

}  // namespace

// Null if the store has no rows any more.
const Catalogue* StepFinder::catalogue() {
  if (turn_) return catalogue_;
  turn_.emplace(episodes_);
  later_.emplace(trail_.ring());
  if (later_->window().size() == 0) return nullptr;
  Catalogue& catalogue = turn_->catalogue(later_trail_.emplace(episodes_, *later_), false);
  catalogue.index_records();
  return catalogue_ = &catalogue;
}

// The catalogue may have rows that were appended after the reading noted its window.
Waypoint StepFinder::last_in_window(const EpisodeRecord& episode) const {
  const int64_t head = trail_.window().head;
  if (episode.last.id < head) return episode.last;
  const auto later = std::ranges::lower_bound(episode.waypoints, head, {}, &Waypoint::id);
  Waypoint last = later == episode.waypoints.end() ? episode.last : *later;
  if (episode.is_unbroken_to(last)) return {head - 1 - episode.id, head - 1};
  while (last.id >= head) last = {last.step - 1, later_trail_->behind(last.id, 1)};
  return last;
}

int64_t StepFinder::row_of(const EpisodeRecord& episode, int64_t step) const {
  const int64_t id = episode.row_of(*later_trail_, step);
  return id >= trail_.window().tail && id < trail_.window().head ? id : kNoRow;
}

// Where environments interleave almost evenly, about `gap` rows apart, a wrong guess is still close
// to a row of the episode. This looks at the rows around the guess, nearest first.
int64_t StepFinder::row_near(const EpisodeRecord& episode, Waypoint guess, int64_t gap) const {
  constexpr int64_t kLargestGap = 256;
  const Window& window = trail_.window();
  for (int64_t tries = 1; gap <= kLargestGap && tries <= 3 * gap; ++tries) {
    const int64_t id = guess.id + (tries % 2 == 1 ? tries / 2 + 1 : -tries / 2);
    if (id < window.tail || id >= window.head) continue;
    const Link link = trail_.link(id);
    const int64_t past = static_cast<int64_t>(link.step) - guess.step;
    if (link.episode != episode.id || past < 0) continue;
    if (past > kLongestWalk) break;
    // A row that is being overwritten can pass for any step. The result is then no newer than it.
    if (const int64_t row = past == 0 ? id : trail_.behind(id, past); row != kNoRow) return row;
  }
  return row_of(episode, guess.step);
}

Reached StepFinder::from_catalogue(int64_t id, int64_t offset) {
  const Link link = trail_.link(id);
  const auto from = static_cast<int64_t>(link.step);
  const EpisodeRecord* episode = catalogue() != nullptr ? catalogue_->find(link.episode) : nullptr;
  if (episode == nullptr || id < episode->first.id) return {id, 0};
  const int64_t last = last_in_window(*episode).step;
  if (last < episode->first.step) return {id, 0};
  const int64_t step = std::clamp(from + offset, episode->first.step, last);
  const int64_t row = row_of(*episode, step);
  if (row != kNoRow) return {row, step - from};
  // A link on the way has just been overwritten. The window's oldest row tells the caller so.
  const int64_t oldest = trail_.window().tail;
  if (trail_.reading().is_whole(oldest)) fail_damaged(id);
  return {oldest, step - from};
}

void StepFinder::fail_damaged(int64_t id) const {
  fail<CorruptError>(
      "a link in the episode of row {} of {} is damaged; `tdstore recover` saves the whole rows",
      id, trail_.ring().home().name());
}

Reached StepFinder::nearest(int64_t id, int64_t offset) {
  if (offset == 1) {
    const int64_t next = trail_.next(id);
    return next == kNoRow ? Reached{id, 0} : Reached{next, 1};
  }
  offset = std::clamp(offset, -format::kMaxRows, format::kMaxRows);
  if (offset < 0) {
    const Link link = trail_.link(id);
    const auto step = static_cast<int64_t>(link.step);
    offset = std::max(offset, -step);
    if (id - link.episode == step) {  // the episode's rows are consecutive up to this one
      offset = std::max(offset, trail_.window().tail - id);
      return {id + offset, offset};
    }
  }
  if (std::abs(offset) > 1) {
    if (const int64_t row = trail_.jump(id, offset); row != kNoRow) return {row, offset};
  }
  Reached reached{id, 0};
  if (turn_ && std::abs(offset) > kLongestWalk) return from_catalogue(id, offset);
  while (reached.steps != offset) {
    if (std::abs(reached.steps) == kLongestWalk) return from_catalogue(id, offset);
    const int64_t row = offset > 0 ? trail_.next(reached.id) : trail_.behind(reached.id, 1);
    if (row == kNoRow) break;
    reached = {row, reached.steps + (offset > 0 ? 1 : -1)};
  }
  return reached;
}

// Each search needs a link, an entry of the catalogue's index, a record and another link, each of
// which may miss the cache. All searches take each of these steps together, so the misses overlap.
void StepFinder::pick_ahead(std::span<const int64_t> ids,
                            const std::function<int64_t(int64_t most)>& pick,
                            std::span<Reached> found) {
  struct Search {
    int64_t episode_id;
    int64_t step;
    const EpisodeRecord* episode;
    int64_t gap;  // zero once the row is known
  };
  trail_.prefetch_links(ids);
  std::ranges::fill(found, Reached{kNoRow, 0});
  if (catalogue() == nullptr) return;
  std::vector<Search> searches(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    const Link link = trail_.link(ids[i]);
    searches[i] = {link.episode, static_cast<int64_t>(link.step), nullptr, 0};
    catalogue_->prefetch(link.episode);
  }
  for (Search& search : searches) {
    search.episode = catalogue_->find(search.episode_id);
    if (search.episode != nullptr) __builtin_prefetch(&search.episode->last);
  }
  std::vector<int64_t> guesses;
  guesses.reserve(3 * ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    Search& search = searches[i];
    if (search.episode == nullptr) continue;
    Waypoint last = search.episode->last;
    if (last.id >= trail_.window().head) last = last_in_window(*search.episode);
    const int64_t most = last.step - search.step;
    const int64_t rows = last.id - ids[i];
    if (most < 0 || rows < most) continue;
    const int64_t steps = pick(most);
    found[i] = {steps == most ? last.id : ids[i] + steps, steps};
    if (rows == most || steps == 0 || steps == most) continue;
    const double gap = static_cast<double>(rows) / static_cast<double>(most);
    found[i].id = ids[i] + std::llround(static_cast<double>(steps) * gap);
    search.gap = static_cast<int64_t>(gap) + 1;
    guesses.push_back(found[i].id);
    if (rows % most != 0)
      guesses.insert(guesses.end(), {std::max(found[i].id - 2, ids[i]), found[i].id + 2});
  }
  trail_.prefetch_links(guesses);
  for (size_t i = 0; i < ids.size(); ++i) {
    const Search& search = searches[i];
    const Waypoint guess{search.step + found[i].steps, found[i].id};
    if (search.gap != 0 && !trail_.is_at(guess.id, search.episode_id, guess.step))
      found[i].id = row_near(*search.episode, guess, search.gap);
    if (found[i].id == kNoRow && trail_.reading().is_whole(ids[i]) &&
        later_->generation() == trail_.reading().generation())
      fail_damaged(ids[i]);
  }
}

}  // namespace tdstore::core
