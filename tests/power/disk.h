// What a disk may hold of a folder when the power fails.
//
// A sector of 512 bytes is written whole. Each sector, and each file's size, comes back as it was
// at the file's last sync or at any later look. Each change to a directory is kept or lost on its
// own, until a directory that it touches is synced. A rename or an exchange is one change.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/options.h"
#include "tests/support/random.h"

namespace tdstore::testing {

// Contents by relative path. A directory has none.
using Image = std::map<Path, std::optional<std::string>>;

// Makes `folder` hold just the image. The directories that stay keep their identity, as they do
// over a reboot.
void write_image(const Image& image, const Path& folder);

class Disk {
 public:
  // Whatever is in the folder now is durable.
  explicit Disk(const Path& folder);
  ~Disk();

  // Notes what has changed. Reading the real files is the only way to see writes to mappings.
  // Two changes to directories must have a look between them, or they would count as one.
  void look(bool at_directories);
  void sync(uint64_t inode);
  void sync_size(uint64_t inode);
  bool has_unsynced_changes() const;
  Image image_after_power_loss(Random chance) const;

 private:
  struct Inode;
  using Entries = std::map<std::string, Inode*>;
  struct Binding {
    Inode* directory;
    std::string name;
    Inode* target;  // null if the name is removed
  };
  struct Change {
    std::vector<Binding> bindings;
    bool is_durable = false;
  };

  Inode* adopt(int directory, const char* name);
  void look_at_directory(Inode& directory, Change& change);

  std::map<uint64_t, std::unique_ptr<Inode>> inodes_;
  Inode* root_;
  std::vector<Change> changes_;
};

}  // namespace tdstore::testing
