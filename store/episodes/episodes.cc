#include "store/episodes/episodes.h"

#include "store/episodes/catalogue.h"

namespace tdstore::core {
namespace {

[[noreturn]] void fail_no_episode(const Session& session, const Window& window, int64_t id) {
  if (id >= 0 && id < window.tail)
    fail<EvictedError>("episode {} has been evicted from {}, whose oldest row is now {}", id,
                       quote(session.path.native()), window.tail);
  fail<OutOfRangeError>(
      "{} has no episode {}; an episode's id is that of its first row, and "
      "`episodes` lists them",
      quote(session.path.native()), id);
}

}  // namespace

bool has_episodes(Session& session) {
  return session.table() != nullptr &&
         (session.episode_rule().is_given || session.state().has_explicit_episodes.get() != 0);
}

void require_episodes(Session& session) {
  session.table_or_fail();
  if (has_episodes(session)) return;
  fail<SchemaError>(
      "{} has no episodes, because it has no \"done\", \"terminated\" or \"truncated\" key; {} it "
      "with end_keys= or episode_key={}",
      quote(session.path.native()), session.is_foreign() ? "open" : "create",
      session.is_foreign() ? "" : ", or write with add_episode()");
}

std::vector<Episode> list_episodes(Session& session) {
  if (session.table() == nullptr) return {};
  require_episodes(session);
  const std::lock_guard turn(session.catalogue_turn);
  const Window window = session.window();
  if (window.size() == 0) return {};
  Trail trail(session, window);
  Catalogue& catalogue = catalogue_of(session, trail);
  catalogue.find_ends(session, trail);
  std::vector<Episode> episodes;
  episodes.reserve(catalogue.records().size());
  for (const auto& [id, record] : catalogue.records()) {
    episodes.push_back({id, record.length(), record.is_complete(), record.has_ended,
                        record.first.step, record.first.id, record.last.id});
  }
  return episodes;
}

// From the last row back, since links to the previous row are the ones that are checksummed.
std::vector<int64_t> episode_ids(Session& session, int64_t id) {
  require_episodes(session);
  const std::lock_guard turn(session.catalogue_turn);
  const Window window = session.window();
  if (window.size() == 0) fail_no_episode(session, window, id);
  const Trail trail(session, window);
  const Catalogue::Records& records = catalogue_of(session, trail).records();
  const auto found = records.find(id);
  if (found == records.end()) fail_no_episode(session, window, id);
  std::vector<int64_t> ids;
  for (int64_t row = found->second.last.id; row != kNoRow; row = trail.behind(row, 1))
    ids.push_back(row);
  const int64_t tail = session.state().tail_after_reading();
  while (!ids.empty() && ids.back() < tail) ids.pop_back();
  if (ids.empty()) fail_no_episode(session, session.window(), id);
  std::ranges::reverse(ids);
  return ids;
}

}  // namespace tdstore::core
