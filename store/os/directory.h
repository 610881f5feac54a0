// An open directory. Names are relative to it, so that a rename cannot mix two trees.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "store/os/file.h"

namespace tdstore::os {

// Thread-safe. Each find_ function returns an empty object where the name does not exist.
class Directory {
 public:
  Directory() = default;
  static Directory find(const Path& path);
  static Directory open(const Path& path);

  explicit operator bool() const { return static_cast<bool>(file_); }
  const File& file() const { return file_; }
  const std::string& path() const { return file_.path(); }
  std::string path_of(const std::string& name) const;
  // False once the directory has been renamed, replaced or removed.
  bool is_at(const Path& path) const;
  bool is_on_network() const;
  // Whether it is on an overlay filesystem, as a container's own files are.
  bool is_in_overlay() const;
  // Tells filesystems apart, and stays the same when one is mounted again. For a disk it is the
  // device number. Others, such as an overlay, get whichever number is free at each mount.
  uint64_t filesystem_id() const;
  // What df calls available. Empty if the filesystem does not say.
  std::optional<int64_t> free_bytes() const;

  Directory find_directory(const std::string& name) const;
  // Only regular files open, and writing never goes through a symbolic link.
  // `size`, if given, is set to the file's, which the check has looked up anyway.
  File find_file(const std::string& name, bool writable = false, int64_t* size = nullptr) const;
  // These throw CorruptError for a missing name.
  Directory open_directory(const std::string& name) const;
  File open_file(const std::string& name, bool writable = false, int64_t* size = nullptr) const;

  std::optional<Status> status(const std::string& name, bool follow_links = true) const;
  std::vector<std::string> list() const;  // sorted

  File create_file(const std::string& name) const;     // which must not exist
  void make_directory(const std::string& name) const;  // which may exist
  void remove(const std::string& name) const;          // with all under it; it may be missing
  void remove_if_empty(const std::string& name) const;
  void rename(const std::string& name, const Directory& target, const std::string& new_name) const;
  // Swaps two names atomically. False if the filesystem cannot.
  bool exchange(const std::string& name, const Directory& target, const std::string& other) const;
  // Puts `text` at `name` atomically, by way of `scratch_name` in `scratch`, which no one else may
  // be using. With `sync` the contents are durable, and the name after the next sync().
  void replace_file(const std::string& name, std::string_view text, const Directory& scratch,
                    const std::string& scratch_name, bool sync) const;
  void copy_permissions(const Status& from) const;
  // Makes the names in this directory durable.
  void sync() const;

 private:
  explicit Directory(File file) : file_(std::move(file)) {}
  static Directory find_at(int parent, const char* name, std::string path);

  File file_;
};

// Absolute, with symbolic links resolved and no trailing slash.
Path resolve(const Path& path);
std::optional<Status> status(const Path& path);
// False if that cannot be told, as when the working directory is unreadable.
bool is_working_directory(const Path& path);
// Creates what is missing, durably if `sync`.
Directory make_directories(const Path& path, bool sync);

}  // namespace tdstore::os
