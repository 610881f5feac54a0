// Building a directory out of sight, and putting it in place atomically.
#pragma once

#include <optional>
#include <string>

#include "store/os/lock_file.h"

namespace tdstore::core {

// What a folder holds, and so whether it may be replaced.
enum class Contents : uint8_t { nothing, save, store };

// The protocol, for a destination NAME:
//  1. Make the sibling .NAME.tdstore-tmp and lock the file "lock" in it. Builders of one
//     destination take turns, and the lock dies with its process.
//  2. Clear away what a killed builder left, and build in "new".
//  3. The caller syncs what it built.
//  4. Rename "new" to NAME, or exchange the two, and sync the parent.
//  5. Remove the sibling, which now holds the old tree. Mappings of its files stay valid.
// Where the filesystem cannot exchange, step 4 first renames NAME to "old". If a kill comes between
// the two renames, readers use "old" and the next builder puts it back.
class Draft {
 public:
  // `destination` comes from os::resolve. Throws LockTimeout if another builder keeps it.
  Draft(const Path& destination, bool sync, Seconds timeout);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const os::Directory& directory() const { return built_; }
  // `seen` is what the caller agreed to replace. If that was nothing, whatever has appeared since
  // stays, and this throws IoError (EEXIST).
  void publish(Contents seen);

 private:
  void clean_up() noexcept;
  void restore_old();
  void rename_onto_nothing();

  std::string name_;
  std::string sibling_name_;
  bool sync_;
  os::Directory parent_;
  os::Directory sibling_;
  std::optional<os::LockFile> lock_;
  os::Directory built_;
};

// A builder that died in step 4 leaves a tree that shows at `path`, but that a power loss would
// take back. Call this before writing into that tree.
void sync_if_interrupted(const Path& path);

// The directory at `path`, or the one that an interrupted replacement moved aside. May be empty.
os::Directory find_published(const Path& path);

// Throws IoError (EEXIST) if `path` is a file, or holds anything that is part of neither a save nor
// a store and that replacing it would therefore lose.
Contents inspect_destination(const Path& path);

}  // namespace tdstore::core
