#include "store/tree/draft.h"

#include <algorithm>

#include "format/checksum.h"
#include "format/file_names.h"
#include "format/limits.h"
#include "format/manifest.h"
#include "format/meta_json.h"
#include "format/store_files.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

constexpr const char* kSuffix = ".tdstore-tmp";
constexpr const char* kLock = "lock";
constexpr const char* kNew = "new";
constexpr const char* kOld = "old";

std::string sibling_name(const std::string& name) {
  if (name.size() < 200) return "." + name + kSuffix;
  return fmt::format(".{:016x}{}", format::checksum(name), kSuffix);
}

// What file managers leave behind.
bool is_litter(const std::string& name) {
  return name == ".DS_Store" || name.starts_with("._") || name == "Thumbs.db";
}

// Not the user's, so a folder that holds only these counts as empty.
bool is_disposable(const std::string& name) {
  return is_litter(name) || name.ends_with(kSuffix) || name.starts_with(".nfs") ||
         name == "lost+found";
}

// A script may make the folder again while its contents are moved aside.
bool is_vacant(const os::Directory& folder) { return !folder || folder.list().empty(); }

[[noreturn]] void refuse(const Path& path, std::string_view reason) {
  throw IoError(EEXIST, fmt::format("will not replace {}: {}; choose another path or move it away",
                                    quote(path.native()), reason));
}

void check_only_layout_files(const os::Directory& folder, const Path& root, size_t depth) {
  for (const std::string& name : folder.list()) {
    const std::optional<os::Status> status = folder.status(name, false);
    if (!status || is_disposable(name) || (depth == 0 && name == format::kStoreFolder)) continue;
    if (status->is_directory && depth <= 2 * format::kMaxDepth) {
      check_only_layout_files(folder.open_directory(name), root, depth + 1);
    } else if (name != format::kMetaFile && !name.ends_with(format::kTensorSuffix) &&
               name != format::kValuePickle && name != format::kStackPickle &&
               name != "json_types.json") {
      refuse(root, fmt::format("{} is not one of its own files", quote(folder.path_of(name))));
    }
  }
}

// This release cannot tell which of a newer store's files are its own, or whether it is in use.
void refuse_newer_store(const os::Directory& folder) {
  try {
    const os::File file =
        folder.open_file(format::join(format::kStoreFolder, format::kManifestFile));
    format::parse_file(file.path(),
                       [&] { format::parse_manifest(file.read_all(format::kMaxJsonBytes)); });
  } catch (const CorruptError&) {  // NOLINT(bugprone-empty-catch): a damaged one may be replaced
  }
}

}  // namespace

Draft::Draft(const Path& destination, bool sync, Seconds timeout)
    : name_(destination.filename()),
      sibling_name_(sibling_name(name_)),
      sync_(sync),
      parent_(os::make_directories(destination.parent_path(), sync && !os::status(destination))) {
  if (os::is_working_directory(destination)) {
    refuse(destination, "it is the working directory, which would vanish");
  }
  // Step 1. The builder before us removes the sibling, so what we lock may no longer have a name.
  bool follows_another = false;
  for (const os::Deadline deadline(timeout);; os::check_interrupt()) {
    follows_another = follows_another || parent_.status(sibling_name_, false);
    parent_.make_directory(sibling_name_);
    sibling_ = parent_.find_directory(sibling_name_);
    if (!sibling_) {
      const std::optional<os::Status> obstacle = parent_.status(sibling_name_, false);
      if (obstacle && !obstacle->is_directory)
        refuse(parent_.path_of(sibling_name_), "it is not a folder");
      continue;
    }
    try {
      lock_.emplace(sibling_, kLock, os::LockFile::Open::create);
    } catch (const IoError& error) {
      if (error.code != ENOENT) throw;
      continue;
    }
    if (!lock_->try_lock(0, os::LockFile::Kind::exclusive)) {
      if (deadline.pause()) continue;
      fail<LockTimeout>(
          "another writer has been building {} for {:g} s; if its process is stopped, continue or "
          "kill it",
          quote(destination.native()), timeout.count());
    }
    const std::optional<os::Status> named = sibling_.status(kLock);
    if (named && named->id == lock_->file().status().id) break;
  }
  // If that one died before its sync, what it left may still be the published tree on disk.
  if (follows_another && sync) parent_.sync();
  try {
    restore_old();
    sibling_.remove(kNew);
    sibling_.remove(kOld);
    sibling_.make_directory(kNew);
    built_ = sibling_.open_directory(kNew);
  } catch (...) {
    clean_up();
    throw;
  }
}

Draft::~Draft() { clean_up(); }

void Draft::restore_old() {
  if (sibling_.status(kOld) && is_vacant(parent_.find_directory(name_)))
    sibling_.rename(kOld, parent_, name_);
}

// A plain rename replaces an empty folder and no other.
void Draft::rename_onto_nothing() {
  if (const os::Directory empty = parent_.find_directory(name_)) {
    for (const std::string& name : empty.list()) {
      if (is_litter(name)) empty.remove(name);
    }
  }
  try {
    sibling_.rename(kNew, parent_, name_);
  } catch (const IoError& error) {
    if (error.code == ENOTEMPTY || error.code == EEXIST)
      refuse(parent_.path_of(name_), "something else has been put there");
    if (error.code == EBUSY || error.code == EXDEV)
      refuse(parent_.path_of(name_), "it is a mount point");
    throw;
  }
}

void Draft::clean_up() noexcept {
  if (!lock_) return;
  try {
    restore_old();
    sibling_.remove(kNew);
    sibling_.remove(kOld);
    sibling_.remove(kLock);
    // Fails harmlessly if the next builder has already put its own lock there.
    parent_.remove_if_empty(sibling_name_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next builder clears up
  }
}

void Draft::publish(Contents seen) {
  const std::optional<os::Status> existing = parent_.status(name_);
  if (existing) built_.copy_permissions(*existing);
  if (seen == Contents::nothing || !existing) {
    rename_onto_nothing();
  } else if (!sibling_.exchange(kNew, parent_, name_)) {
    parent_.rename(name_, sibling_, kOld);
    sibling_.rename(kNew, parent_, name_);
  }
  if (!sync_) return;
  try {
    parent_.sync();
  } catch (const Error&) {
    lock_.reset();  // the old tree may still be the one on disk, so it stays
    throw;
  }
}

void sync_if_interrupted(const Path& path) {
  if (os::status(path.parent_path() / sibling_name(path.filename())))
    os::Directory::open(path.parent_path()).sync();
}

os::Directory find_published(const Path& path) {
  for (int attempt = 0;; ++attempt) {  // the two renames may come between the two looks
    os::Directory directory = os::Directory::find(path);
    os::Directory old =
        os::Directory::find(path.parent_path() / sibling_name(path.filename()) / kOld);
    if (old && is_vacant(directory)) return old;
    if (directory || attempt > 0) return directory;
  }
}

Contents inspect_destination(const Path& path) {
  const os::Directory folder = os::Directory::find(path);
  if (!folder) {
    if (os::status(path)) refuse(path, "it is a file, not a folder");
    return Contents::nothing;
  }
  if (std::ranges::all_of(folder.list(), is_disposable)) return Contents::nothing;
  const bool is_store = folder.status(format::kStoreFolder).has_value();
  if (is_store) {
    refuse_newer_store(folder);
  } else {
    const os::File meta = folder.find_file(format::kMetaFile);
    if (!meta) refuse(path, "it is not empty, and holds neither a save nor a store");
    try {
      format::parse_meta(meta.read_all(format::kMaxJsonBytes));
    } catch (const format::Malformed&) {
      refuse(path, "its meta.json is not a TensorDict's");
    }
  }
  check_only_layout_files(folder, path, 0);
  return is_store ? Contents::store : Contents::save;
}

}  // namespace tdstore::core
