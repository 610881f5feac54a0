// Listing episodes, and the part's answers to a flush. links.cc writes and checks the links.

#include "store/episodes/episodes.h"

#include "store/episodes/catalogue_file.h"
#include "store/os/process.h"

namespace tdstore::core {
namespace {

[[noreturn]] void fail_no_episode(const Home& home, const Window& window, int64_t id) {
  if (id >= 0 && id < window.tail)
    fail<EvictedError>("episode {} has been evicted from {}, whose oldest row is now {}", id,
                       home.name(), window.tail);
  fail<OutOfRangeError>(
      "{} has no episode {}; an episode's id is that of its first row, and `episodes` lists them",
      home.name(), id);
}

}  // namespace

const EpisodeRule& Episodes::make_rule() {
  const WholeTable& table = ring_.table_or_fail().whole();
  const std::lock_guard lock(rule_mutex_);
  if (!rule_) rule_.emplace(table, ring_.home().manifest);
  has_rule_.store(true, std::memory_order_release);
  return *rule_;
}

const ForeignLinks& Episodes::foreign_links() {
  if (has_foreign_links_.load(std::memory_order_acquire)) return foreign_links_;
  const std::lock_guard turn(foreign_turn_);
  if (!has_foreign_links_) foreign_links_ = link_foreign_rows(ring_, rule());
  has_foreign_links_ = true;
  return foreign_links_;
}

bool Episodes::exist() {
  return ring_.table() != nullptr &&
         (rule().is_given || ring_.words<Shared>().is_explicit.get() != 0);
}

void Episodes::require() {
  ring_.table_or_fail();
  if (exist()) return;
  const Home& home = ring_.home();
  fail<SchemaError>(
      "{} has no episodes, because it has no \"done\", \"terminated\" or \"truncated\" key; {} it "
      "with end_keys= or episode_key={}",
      home.name(), home.is_foreign() ? "open" : "create",
      home.is_foreign() ? "" : ", or write with add_episode()");
}

Catalogue& Episodes::CatalogueTurn::catalogue(Trail& trail, bool with_ends) const {
  Ring& ring = episodes_.ring_;
  std::unique_ptr<Catalogue>& catalogue = episodes_.catalogue_;
  if (!catalogue || catalogue->generation() != ring.generation() ||
      catalogue->head() > trail.window().head)
    catalogue = std::make_unique<Catalogue>(ring, trail.window());
  catalogue->advance(trail);
  if (with_ends) catalogue->find_ends(trail, ring.words<Shared>().ends_marked.get());
  return *catalogue;
}

std::vector<Episode> Episodes::list() {
  if (ring_.table() == nullptr) return {};
  require();
  const CatalogueTurn turn(*this);
  const Reading reading(ring_);
  if (reading.window().size() == 0) return {};
  Trail trail(*this, reading);
  const Catalogue::Records& records = turn.catalogue(trail, true).records();
  std::vector<Episode> episodes;
  episodes.reserve(records.size());
  for (const auto& [id, record] : records) {
    episodes.push_back({id, record.length(), record.is_complete(), record.has_ended,
                        record.first.step, record.first.id, record.last.id});
  }
  return episodes;
}

// It goes from the last row back, because only the links to previous rows have checksums.
std::vector<int64_t> Episodes::rows_of(int64_t id) {
  require();
  const CatalogueTurn turn(*this);
  const Reading reading(ring_);
  if (reading.window().size() == 0) fail_no_episode(ring_.home(), reading.window(), id);
  Trail trail(*this, reading);
  const Catalogue::Records& records = turn.catalogue(trail, false).records();
  const auto found = records.find(id);
  if (found == records.end()) fail_no_episode(ring_.home(), reading.window(), id);
  std::vector<int64_t> ids;
  for (int64_t row = found->second.last.id; row != kNoRow; row = trail.behind(row, 1))
    ids.push_back(row);
  const int64_t oldest_whole = reading.oldest_whole();
  while (!ids.empty() && ids.back() < oldest_whole) ids.pop_back();
  if (ids.empty()) fail_no_episode(ring_.home(), ring_.window(), id);
  std::ranges::reverse(ids);
  return ids;
}

void Episodes::start_from(const Commit& commit) {
  shared().is_explicit.set(static_cast<int64_t>(commit.has_explicit_episodes != 0));
  shared().writers_seen.set(static_cast<uint32_t>(os::entropy()));
}

bool Episodes::has_changes(const Commit& last) const {
  return shared().is_explicit.get() != last.has_explicit_episodes;
}

void Episodes::record(Commit& next) const {
  next.has_explicit_episodes = shared().is_explicit.get();
}

// Writes the catalogue file anew, if it has fallen well behind the flushed rows.
void Episodes::end_flush(const Window& window) {
  constexpr int64_t kLeastRowsBehind = 1 << 16;  // scanning these takes a fraction of a millisecond
  constexpr int64_t kMostCatalogueBytes = int64_t{64} << 20;
  const int64_t behind = window.head - std::max(shared().catalogued_head.get(), window.tail);
  if (behind < std::max(kLeastRowsBehind, window.size() / 16) || !exist()) return;
  shared().catalogued_head.set(window.head);
  try {
    const Reading reading(ring_, window);
    Catalogue catalogue(ring_, window);
    catalogue.advance(Trail(*this, reading), kMostCatalogueBytes);
    write_catalogue_file(ring_.home(), catalogue);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): without the file, readers scan
  }
}

void Episodes::copy_from(const Episodes& source) {
  const auto& theirs = source.ring_.words<Shared>();
  shared().is_explicit.set(theirs.is_explicit.get());
  // No handle of the new store may pass for the writer of an episode that was open in the source.
  shared().writers_seen.set(theirs.writers_seen.get());
}

}  // namespace tdstore::core
