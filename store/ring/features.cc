// Declaring a feature, and following those that other handles declare.

#include "store/ring/ring.h"

namespace tdstore::core {

format::Features Ring::features() {
  follow_features(state());
  return {features_.load(std::memory_order_acquire)};
}

std::shared_ptr<const format::Manifest> Ring::manifest() {
  follow_features(state());
  const std::lock_guard lock(table_mutex_);
  return manifest_;
}

// Two threads may load at once, so the later manifest wins.
void Ring::load_manifest(int64_t revision) {
  try {
    auto found = std::make_shared<const format::Manifest>(read_manifest(home_.folder));
    const std::lock_guard lock(table_mutex_);
    if (found->revision > manifest_->revision) {
      manifest_ = std::move(found);
      if (owned_table_) owned_table_->follow_late_tables(manifest_->late_tables);
      features_ = manifest_->features.bits;
    }
  } catch (const CorruptError&) {
    if (!home_.options.salvage) throw;
  }
  revision_seen_.store(revision, std::memory_order_release);
}

// Declaring, under all three mutexes, on a store that has been marked dirty:
//  1. Stop if the manifest says it already.
//  2. Make the new files in place of any that an earlier attempt left, and sync them and their
//     folder. A death up to here leaves only litter.
//  3. Make `revision` odd. No handle writes anything until it is even again.
//  4. Replace the manifest.
//  5. Sync the folder, and set `revision` to twice the manifest's. Only now may the new files be
//     used.
// After a death or a failure, the next owner of the flush mutex does step 5.
void Ring::declare(format::Feature feature, const Amend& amend) {
  os::before_long_work();
  Edit edit(*this);
  const Held writers = edit.lock_writers({});
  format::Manifest next = read_manifest(home_.folder);
  const int64_t revision = next.revision++;
  if (!amend(next, edit.flush_lock())) return;
  next.features.add(feature);
  const std::string text = format::write_manifest(next);
  if (home_.is_durable()) home_.folder.sync();
  os::step("declare: before the revision");
  live().revision.set_before_writing(2 * revision + 1);
  home_.folder.replace_file(format::kManifestFile, text, home_.folder, kEditScratch,
                            home_.is_durable());
  finish_declaring();
  signal(Signal::rows);
  signal(Signal::room);
}

// The manifest may be the old one or the new one.
void Ring::finish_declaring() {
  const int64_t revision = read_manifest(home_.folder).revision;
  if (home_.is_durable()) home_.folder.sync();
  os::step("declare: before it shows");
  live().revision.set_before_writing(2 * revision);
}

}  // namespace tdstore::core
