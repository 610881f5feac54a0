// Declaring a feature, and following those that other handles declare.

#include "store/ring/ring.h"

namespace tdstore::core {

format::Features Ring::features() {
  follow_features(state());
  return {features_.load(std::memory_order_acquire)};
}

// A feature is never withdrawn, so two threads that load at once cannot lose one.
void Ring::load_features(int64_t revision) {
  try {
    features_.fetch_or(read_manifest(home_.folder).features.bits);
  } catch (const CorruptError&) {
    if (!home_.options.salvage) throw;
  }
  revision_seen_.store(revision, std::memory_order_release);
}

// Declaring, under all three mutexes, on a store that has been marked dirty:
//  1. Stop if the manifest has the feature.
//  2. Make the feature's files in place of any that an earlier attempt left, and sync them and
//     their folder. A death up to here leaves only litter.
//  3. Make `revision` odd. No handle writes anything until it is even again.
//  4. Replace the manifest.
//  5. Sync the folder, and set `revision` to twice the manifest's. Only now may the feature be
//  used.
// After a death or a failure, the next owner of the flush mutex does step 5.
void Ring::declare(format::Feature feature, const std::function<void()>& make_files) {
  os::before_long_work();
  Edit edit(*this);
  const Held writers = edit.lock_writers({});
  format::Manifest manifest = read_manifest(home_.folder);
  if (manifest.features.has(feature)) return;
  make_files();
  if (home_.is_durable()) home_.folder.sync();
  os::step("declare: before the revision");
  live().revision.set_before_writing(2 * manifest.revision + 1);
  manifest.features.add(feature);
  ++manifest.revision;
  home_.folder.replace_file(format::kManifestFile, format::write_manifest(manifest), home_.folder,
                            kEditScratch, home_.is_durable());
  finish_declaring();
}

// The manifest may be the old one or the new one.
void Ring::finish_declaring() {
  const int64_t revision = read_manifest(home_.folder).revision;
  if (home_.is_durable()) home_.folder.sync();
  os::step("declare: before it shows");
  live().revision.set_before_writing(2 * revision);
}

}  // namespace tdstore::core
