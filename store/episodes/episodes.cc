// The part's caches, and its answers to a flush. listing.cc and links.cc have the rest.

#include "store/episodes/episodes.h"

#include "store/episodes/catalogue_file.h"
#include "store/os/process.h"

namespace tdstore::core {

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

bool Episodes::end_only_with_their_writers() {
  const Home& home = ring_.home();
  return rule().label_leaf && rule().end_flags.empty() &&
         ring_.words<Shared>().is_explicit.get() == 0 && !home.is_foreign() &&
         (home.options.writable || ring_.commit_file().locks().is_held_by_others(kWritersByte));
}

Catalogue* Episodes::CatalogueTurn::advance(Trail& trail, bool with_ends, int64_t max_bytes) const {
  Ring& ring = episodes_.ring_;
  std::unique_ptr<Catalogue>& catalogue = episodes_.catalogue_;
  if (!catalogue || catalogue->generation() != ring.generation() ||
      catalogue->head() > trail.window().head)
    catalogue = std::make_unique<Catalogue>(ring, trail.window(), max_bytes);
  if (catalogue->is_within(max_bytes)) catalogue->advance(trail, max_bytes);
  if (!catalogue->is_within(max_bytes)) {
    catalogue.reset();
  } else if (with_ends) {
    catalogue->find_ends(trail, ring.words<Shared>().ends_marked.get());
  }
  return catalogue.get();
}

Catalogue& Episodes::CatalogueTurn::catalogue(Trail& trail, bool with_ends) const {
  episodes_.catalogue_use_ = CatalogueUse::needed;
  return *advance(trail, with_ends, format::kMaxTensorBytes);
}

const Catalogue* Episodes::CatalogueTurn::catalogue_if_small(Trail& trail) const {
  constexpr int64_t kSmallBytes = int64_t{32} << 20;
  CatalogueUse& use = episodes_.catalogue_use_;
  // Doing without a catalogue relies on the successors, which only a writer's recovery repairs.
  if (use == CatalogueUse::needed || episodes_.ring_.shows_own_recovery())
    return &catalogue(trail, true);
  const Catalogue* small =
      use == CatalogueUse::if_small ? advance(trail, true, kSmallBytes) : nullptr;
  if (small == nullptr) use = CatalogueUse::too_large;
  return small;
}

void Episodes::start_from(const Commit& commit) {
  shared().is_explicit.set(static_cast<int64_t>(commit.has_explicit_episodes != 0));
  shared().writers_seen.set(static_cast<uint32_t>(os::entropy()));
}

bool Episodes::has_changes(const Commit& last) const {
  return shared().is_explicit.get() != last.has_explicit_episodes ||
         shared().ends_marked.get() != shared().ends_flushed.get();
}

void Episodes::begin_flush() { ends_before_flush_ = shared().ends_marked.get(); }

void Episodes::record(Commit& next) const {
  next.has_explicit_episodes = shared().is_explicit.get();
}

void Episodes::end_flush(const Window& window) {
  shared().ends_flushed.set(ends_before_flush_);
  refresh_catalogue_file(window);
}

// Writes the file anew, if it has fallen well behind the flushed rows.
void Episodes::refresh_catalogue_file(const Window& window) {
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
