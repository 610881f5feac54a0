#include "store/rows/hidden_episodes.h"

#include <algorithm>
#include <unordered_map>

namespace tdstore::core {

namespace {

// A name of consumers that has passed a hidden row goes back for it. The mutexes stay held, so that
// no member passes the row again before it shows.
int64_t set_rows_hidden(Session& session, std::span<const int64_t> ids, bool is_hidden) {
  if (is_hidden || !session.consumers().is_declared() || !session.hiding().is_declared())
    return session.hiding().set(ids, is_hidden);
  Edit edit(session.ring());
  const Held writers = edit.lock_writers(touches_any_of(ids));
  const Window window = session.window();
  const Hiding::Reader hidden(session.hiding(), window);
  int64_t oldest = window.head;
  for (const int64_t id : ids) {
    if (id >= window.tail && id < oldest && hidden.is_hidden(id)) oldest = id;
  }
  const std::shared_ptr<const Consumers::Names> names = session.consumers().names();
  for (const std::shared_ptr<Ledger>& ledger : names->ledgers) ledger->rewind(oldest);
  return session.hiding().set(ids, is_hidden);
}

}  // namespace

int64_t set_hidden(Session& session, const HideOptions& chosen, bool is_hidden) {
  session.home().check_writable();
  if (chosen.episodes.empty()) return set_rows_hidden(session, chosen.ids, is_hidden);
  os::before_long_work();
  std::vector<int64_t> episodes = chosen.episodes;
  std::ranges::sort(episodes);
  episodes.erase(std::ranges::unique(episodes).begin(), episodes.end());
  std::vector<int64_t> ids = chosen.ids;
  for (const int64_t episode : episodes) {
    try {
      const std::vector<int64_t> rows = session.episodes().rows_of(episode);
      ids.insert(ids.end(), rows.begin(), rows.end());
    } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): skipped, like an evicted row
    }
    os::check_interrupt();
  }
  return set_rows_hidden(session, ids, is_hidden);
}

std::vector<Episode> count_hidden_rows(Session& session, std::vector<Episode> episodes) {
  constexpr int64_t kChunkRows = 1 << 16;
  if (episodes.empty() || !session.hiding().is_declared()) return episodes;
  const Reading reading(session.ring());
  const int64_t first =
      std::max(std::ranges::min(episodes, {}, &Episode::first_id).first_id, reading.window().tail);
  const int64_t stop = std::min(std::ranges::max(episodes, {}, &Episode::last_id).last_id + 1,
                                reading.window().head);
  if (first >= stop) return episodes;
  std::unordered_map<int64_t, Episode*> by_id;
  for (Episode& episode : episodes) by_id[episode.id] = &episode;
  const Trail trail(session.episodes(), reading);
  for (int64_t start = first; start < stop; start += kChunkRows) {
    for (const int64_t id :
         session.hiding().list(reading, {start, std::min(start + kChunkRows, stop)})) {
      const auto found = by_id.find(trail.link(id).episode);
      if (found != by_id.end() && id <= found->second->last_id && reading.is_whole(id))
        ++found->second->hidden_rows;
    }
  }
  return episodes;
}

}  // namespace tdstore::core
