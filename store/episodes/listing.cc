// Listing episodes and their rows.

#include <ranges>

#include "store/episodes/episodes.h"
#include "store/os/racy_reads.h"

namespace tdstore::core {
namespace {

constexpr int64_t kPageEpisodes = 4096;

[[noreturn]] void fail_no_episode(const Home& home, const Window& window, int64_t id) {
  if (id >= 0 && id < window.tail)
    fail<EvictedError>("episode {} has been evicted from {}, whose oldest row is now {}", id,
                       home.name(), window.tail);
  fail<OutOfRangeError>(
      "{} has no episode {}; an episode's id is that of its first row, and `episodes` lists them",
      home.name(), id);
}

// The ids at one end of `ids` among which about `count` episodes start. A torn link does no harm
// here, since it only changes the page's size.
IdRange ids_of_a_page(const Trail& trail, IdRange ids, int64_t count, bool from_the_end) {
  const int64_t first = std::max(ids.start, trail.window().tail);
  int64_t starts = 0;
  for (int64_t i = 0; i < ids.stop - first; ++i) {
    const int64_t id = from_the_end ? ids.stop - 1 - i : first + i;
    if (trail.link(id).step == 0 && ++starts == count)
      return from_the_end ? IdRange{id, ids.stop} : IdRange{ids.start, id + 1};
  }
  return ids;
}

// It goes from the last row back, because only the links to previous rows have checksums.
std::vector<int64_t> rows_up_to(Ring& ring, const Trail& trail, int64_t episode, int64_t last_id) {
  std::vector<int64_t> ids;
  for (int64_t row = last_id; row != kNoRow; row = trail.behind(row, 1)) ids.push_back(row);
  const int64_t oldest_whole = trail.reading().oldest_whole();
  while (!ids.empty() && ids.back() < oldest_whole) ids.pop_back();
  if (ids.empty()) fail_no_episode(ring.home(), ring.window(), episode);
  std::ranges::reverse(ids);
  return ids;
}

}  // namespace

// A link says only that its row is the last. Whether a flag made it so shows in the row itself.
template <class Records>
std::vector<Episode> Episodes::describe(const Reading& reading, Records&& records) {
  const WholeTable& table = ring_.table_or_fail().whole();
  const std::vector<Flag>& flags = rule().end_flags;
  std::vector<const std::byte*> columns;
  columns.reserve(flags.size());
  for (const Flag& flag : flags)
    columns.push_back(table.leaves[flag.leaf].column->data(reading.window().extent()));
  const format::LiveSlots slot_of(reading.window());
  std::vector<Episode> episodes;
  if constexpr (std::ranges::sized_range<Records>) episodes.reserve(std::ranges::size(records));
  for (const auto& [id, record] : records) {
    episodes.push_back({id, record.length(), record.is_complete(), record.has_ended,
                        record.first.step, record.first.id, record.last.id, record.later_end});
  }
  for (Episode& episode : episodes) {
    if (!episode.ended || episode.ended_by) continue;
    episode.ended_by = EndedBy::call;
    const os::RacyReads racy;
    for (size_t i = 0; i < flags.size(); ++i) {
      if (flags[i].is_set(columns[i], slot_of(episode.last_id))) episode.ended_by = EndedBy::flag;
    }
  }
  std::erase_if(episodes, [oldest = reading.oldest_whole()](const Episode& episode) {
    return episode.last_id < oldest;
  });
  return episodes;
}

std::vector<Episode> Episodes::list() {
  if (ring_.table() == nullptr) return {};
  require();
  const CatalogueTurn turn(*this);
  const Reading reading(ring_);
  if (reading.window().size() == 0) return {};
  Trail trail(*this, reading);
  return describe(reading, turn.catalogue(trail, true).records());
}

std::vector<Episode> Episodes::take_page(IdRange& ids, bool from_the_end) {
  if (ring_.table() == nullptr) return {};
  require();
  const CatalogueTurn turn(*this);
  std::vector<Episode> page;
  int64_t page_size = kPageEpisodes;
  while (page.empty() && ids.size() > 0) {
    const Reading reading(ring_);
    if (reading.window().size() == 0) break;
    ids.stop = std::min(ids.stop, reading.window().head);
    if (ids.size() <= 0) break;
    Trail trail(*this, reading);
    IdRange taken = ids;
    if (const Catalogue* all = turn.catalogue_if_small(trail)) {
      const auto records = std::ranges::subrange(all->records().lower_bound(ids.start),
                                                 all->records().lower_bound(ids.stop));
      auto some = records;
      if (from_the_end) {
        some = {std::ranges::prev(records.end(), kPageEpisodes, records.begin()), records.end()};
        if (some.begin() != records.begin()) taken.start = some.begin()->first;
      } else {
        some = {records.begin(), std::ranges::next(records.begin(), kPageEpisodes, records.end())};
        if (some.end() != records.end()) taken.stop = some.end()->first;
      }
      page = describe(reading, some);
    } else {
      taken = ids_of_a_page(trail, ids, page_size, from_the_end);
      Catalogue some(ring_, trail, taken);
      some.find_ends(trail, 0);
      // The first page of a full ring takes a pass over all links. If a writer has evicted the
      // whole page meanwhile, a longer one is needed to get ahead of that writer.
      if (!from_the_end && taken.stop < ids.stop && !reading.is_whole(taken.stop)) {
        page_size *= 2;
        continue;
      }
      page = describe(reading, some.records());
    }
    ids = from_the_end ? IdRange{ids.start, taken.start} : IdRange{taken.stop, ids.stop};
  }
  if (from_the_end) std::ranges::reverse(page);
  return page;
}

std::vector<int64_t> Episodes::rows_of(int64_t id) {
  require();
  const CatalogueTurn turn(*this);
  const Reading reading(ring_);
  if (reading.window().size() == 0) fail_no_episode(ring_.home(), reading.window(), id);
  Trail trail(*this, reading);
  const Catalogue::Records& records = turn.catalogue(trail, false).records();
  const auto found = records.find(id);
  if (found == records.end()) fail_no_episode(ring_.home(), reading.window(), id);
  return rows_up_to(ring_, trail, id, found->second.last.id);
}

std::vector<int64_t> Episodes::rows_of(const Episode& episode) {
  const Reading reading(ring_);
  const Window& window = reading.window();
  if (episode.last_id < window.tail || episode.last_id >= window.head)
    fail_no_episode(ring_.home(), window, episode.id);
  return rows_up_to(ring_, Trail(*this, reading), episode.id, episode.last_id);
}

}  // namespace tdstore::core
