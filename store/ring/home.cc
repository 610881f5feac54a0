#include "store/ring/home.h"

#include <algorithm>

#include "format/file_names.h"
#include "format/json.h"
#include "format/limits.h"
#include "store/os/process.h"

namespace tdstore::core {

Home Home::of_store(const Path& path, const AttachOptions& options, const os::Directory& root) {
  return {.path = path,
          .options = options,
          .root = root.open_directory(""),
          .folder = root.open_directory(format::kStoreFolder),
          .is_on_network = root.is_on_network(),
          .machine = os::this_machine()};
}

format::Manifest read_manifest(const os::Directory& folder) {
  const os::File file = folder.open_file(format::kManifestFile);
  return format::parse_file(
      file.path(), [&] { return format::parse_manifest(file.read_all(format::kMaxJsonBytes)); });
}

bool Home::is_deleted() const {
  try {
    return !folder.status(format::kCommitFile);
  } catch (const IoError& error) {
    return error.code == ESTALE;  // how NFS says that another machine removed it
  }
}

bool Home::is_gone() const {
  try {
    return is_deleted() || (os::status(path) && !root.is_at(path));
  } catch (const IoError&) {
    return false;  // the handle needs no access to the path, and may have lost it
  }
}

int64_t Home::require_space(double needed) const {
  // This much stays free, so that a store on a full disk can still write its meta.json and close.
  constexpr int64_t kSpareBytes = int64_t{128} << 10;
  const auto usable = static_cast<double>(
      std::max<int64_t>(root.free_bytes().value_or(format::kMaxTensorBytes) - kSpareBytes, 0));
  if (needed <= usable) return static_cast<int64_t>(usable - needed);
  throw NoSpaceError(ENOSPC, fmt::format("{} needs {:.0f} more bytes for this write, and its disk "
                                         "can spare {:.0f}; free some space and try again",
                                         name(), needed, usable));
}

void Home::fail_elsewhere(std::string_view where) const {
  fail<BusyError>(
      "{} is being written {}. Live sharing needs one machine, one mount and one PID namespace; "
      "elsewhere, wait until the writers have closed it, or use a snapshot",
      name(), where);
}

void fail_closed(const Path& path) {
  fail<ClosedError>("{} is closed; open it again", quote(path.native()));
}

void Home::check_not_leaving() const {
  if (*options.leaving == Leaving::closing) fail_closed(path);
  if (*options.leaving == Leaving::rebuilding) {
    fail<BusyError>(
        "another thread is rebuilding {} through this handle, so nothing was written; "
        "try again",
        name());
  }
}

void Home::fail_read_only() const {
  fail<ReadOnlyError>("{} is open read-only; {}", name(),
                      is_foreign() ? "snapshot() copies it to a store that can be written"
                                   : "open it with mode \"r+\" to write");
}

}  // namespace tdstore::core
