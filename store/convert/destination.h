// Where a conversion writes: out of sight until it is whole. See store/tree/draft.h.
#pragma once

#include <optional>
#include <string_view>

#include "store/tree/draft.h"

namespace tdstore::convert {

class Destination {
 public:
  enum class Kind : uint8_t { file, save, checkpoint, store, minari, zarr, lerobot };

  // Throws IoError (EEXIST) unless `path` is free or, with `overwrite`, holds the same kind of
  // thing and nothing else.
  Destination(const Path& path, Kind kind, bool overwrite);

  const Path& path() const { return path_; }
  const os::Directory& folder() const { return draft_.directory(); }
  os::File create_file() const;  // for Kind::file
  // Where a library may make that file, or else the folder.
  Path draft_path() const;

  // Throws NoSpaceError now, rather than after filling the disk.
  void check_space(int64_t bytes) const;
  // Syncs what was built, and puts it in place.
  void publish();

 private:
  static Path checked(const Path& path, Kind kind, bool overwrite);

  Path path_;
  Kind kind_;
  bool overwrite_;
  std::optional<os::LockFile> old_store_;
  core::Draft draft_;
};

// Throws ArgumentError if one path is the other or is inside it.
void check_apart(const Path& source, const Path& destination);

}  // namespace tdstore::convert
