#include "store/convert/destination.h"

#include <algorithm>
#include <set>

#include "format/file_names.h"
#include "format/store_files.h"
#include "format/torchrl_checkpoint.h"
#include "store/ring/commit_file.h"

namespace tdstore::convert {
namespace {

constexpr const char* kDraftFile = "file";
constexpr Seconds kLongestOtherConversion{600};

[[noreturn]] void refuse_path(const Path& path, std::string_view reason) {
  throw IoError(EEXIST, fmt::format("will not replace {}: {}", quote(path.native()), reason));
}

bool holds_only(const os::Directory& folder, const char* mark, const std::set<std::string>& names) {
  return folder && folder.status(mark) &&
         std::ranges::all_of(folder.list(), [&](const auto& name) { return names.contains(name); });
}

// For the folders that other libraries make.
std::optional<Destination::Kind> kind_by_files(const os::Directory& folder) {
  using Kind = Destination::Kind;
  if (holds_only(folder, format::kStorageMetadata,
                 {"storage", "sampler", "writer", "rng_state", "transform.t",
                  "buffer_metadata.json", "prefetch.pkl"}))
    return Kind::checkpoint;
  if (holds_only(folder, "data/metadata.json", {"data"})) return Kind::minari;
  if (holds_only(folder, ".zgroup", {".zgroup", ".zattrs", "data", "meta"}) ||
      holds_only(folder, "zarr.json", {"zarr.json", "data", "meta"}))
    return Kind::zarr;
  if (holds_only(folder, "meta/info.json", {"meta", "data", "videos", "images"}))
    return Kind::lerobot;
  return std::nullopt;
}

// Whether something of this kind is there. Anything else is refused.
bool is_occupied(const Path& path, Destination::Kind kind) {
  using Kind = Destination::Kind;
  const std::optional<os::Status> status = os::status(path);
  if (const os::Directory parent = os::Directory::find(path.parent_path());
      !status && parent && parent.status(path.filename(), false))
    refuse_path(path, "it is a link to nothing; remove it, or give the path that it names");
  if (kind == Kind::file) {
    if (status && !status->is_file) refuse_path(path, "it is not a regular file; name one");
    return status.has_value();
  }
  const os::Directory folder = os::Directory::find(path);
  std::optional<Kind> found = kind_by_files(folder);
  if (!found) {
    const core::Contents contents = core::inspect_destination(path);
    if (contents == core::Contents::nothing) return false;
    found = contents == core::Contents::store ? Kind::store : Kind::save;
  }
  if (found != kind) {
    constexpr std::array kNames{"a file",           "a saved TensorDict", "a TorchRL checkpoint",
                                "a store",          "a Minari dataset",   "a Zarr group",
                                "a LeRobot dataset"};
    refuse_path(
        path, fmt::format("it is {}, not {}; choose another path", kNames[static_cast<int>(*found)],
                          kNames[static_cast<int>(kind)]));
  }
  return true;
}

bool check_replaceable(const Path& path, Destination::Kind kind, bool overwrite) {
  const bool exists = is_occupied(path, kind);
  if (exists && !overwrite) refuse_path(path, "it exists; pass overwrite=True (--force) to do so");
  return exists;
}

void sync_tree(const os::Directory& folder) {
  for (const std::string& name : folder.list()) {
    if (const os::Directory inner = folder.find_directory(name)) {
      sync_tree(inner);
    } else {
      folder.open_file(name).sync();
    }
  }
  folder.sync();
}

}  // namespace

Path Destination::checked(const Path& path, Kind kind, bool overwrite) {
  check_replaceable(path, kind, overwrite);
  return path;
}

Destination::Destination(const Path& path, Kind kind, bool overwrite)
    : path_(checked(os::resolve(path), kind, overwrite)),
      kind_(kind),
      overwrite_(overwrite),
      draft_(path_, true, kLongestOtherConversion) {}

os::File Destination::create_file() const { return folder().create_file(kDraftFile); }

Path Destination::draft_path() const {
  return kind_ == Kind::file ? folder().path_of(kDraftFile) : folder().path();
}

void Destination::check_space(int64_t bytes) const {
  const std::optional<int64_t> free = folder().free_bytes();
  if (free && bytes > *free) {
    throw NoSpaceError(ENOSPC, fmt::format("{} needs {} bytes, but its disk has {} free",
                                           quote(path_.native()), bytes, *free));
  }
}

void Destination::publish() {
  sync_tree(folder());
  const bool exists = check_replaceable(path_, kind_, overwrite_);  // much time may have passed
  if (kind_ == Kind::file) {
    const os::Directory parent = os::Directory::open(path_.parent_path());
    folder().rename(kDraftFile, parent, path_.filename());
    parent.sync();
    return;
  }
  if (const os::Directory own = os::Directory::find(path_ / format::kStoreFolder);
      own && own.status(format::kCommitFile)) {
    old_store_.emplace(own, format::kCommitFile, os::LockFile::Open::write);
    if (!old_store_->try_lock(core::kHandlesByte, os::LockFile::Kind::exclusive)) {
      fail<BusyError>("{} cannot be replaced while a handle has it open; close it first",
                      quote(path_.native()));
    }
  }
  draft_.publish(exists ? core::Contents::save : core::Contents::nothing);
}

void check_apart(const Path& source, const Path& destination) {
  const Path from = os::resolve(source);
  const Path to = os::resolve(destination);
  const auto [from_rest, to_rest] = std::mismatch(from.begin(), from.end(), to.begin(), to.end());
  if (from_rest == from.end() || to_rest == to.end()) {
    fail<ArgumentError>("the destination {} overlaps the source {}; choose a path beside it",
                        quote(to.native()), quote(from.native()));
  }
}

}  // namespace tdstore::convert
