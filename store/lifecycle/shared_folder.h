// A temporary folder that lasts for as long as any process uses it.
#pragma once

#include "store/os/directory.h"

namespace tdstore::core {

// Each user holds a kernel lock on the folder, and so does a forked child that has made no call
// yet.
class SharedFolder {
 public:
  // Makes a new one. It first removes those that are left from processes that were killed.
  static SharedFolder create();
  // Gives nothing unless `path` has the name of such a folder. Throws IoError if it is gone.
  static std::optional<SharedFolder> find(const Path& path);

  const Path& path() const { return path_; }
  // The last user to leave removes the folder. Leaving again does nothing.
  void leave();

 private:
  SharedFolder(Path path, os::Directory folder)
      : path_(std::move(path)), folder_(std::move(folder)) {}

  Path path_;
  os::Directory folder_;
};

}  // namespace tdstore::core
