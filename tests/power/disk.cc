#include "tests/power/disk.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

#include "format/store_files.h"
#include "tests/support/require.h"

namespace tdstore::testing {
namespace {

constexpr size_t kSectorBytes = 512;
constexpr size_t kLargestFileBytes = size_t{4} << 20;

struct stat status_of(int directory, const char* name) {
  struct stat status{};
  require(::fstatat(directory, name, &status, AT_EMPTY_PATH) == 0, "cannot look at '{}'", name);
  return status;
}

// Of `count` later versions, how many have reached the disk. Losing all and losing none are
// likely, since the worst cases pair one file that is far ahead with another that is far behind.
class Writeback {
 public:
  explicit Writeback(Random& chance) : chance_(chance.split()), kind_(chance.below(4)) {}
  size_t reached(size_t count) {
    if (kind_ == 0) return 0;
    return kind_ == 1 ? count : chance_.below(static_cast<int64_t>(count) + 1);
  }

 private:
  Random chance_;
  int64_t kind_;
};

// One file's durable contents and the versions seen since.
class Versions {
 public:
  void see(std::string_view now) {
    if (now == latest_) return;
    if (now.size() != latest_.size()) sizes_.push_back(now.size());
    latest_.resize(now.size());
    for (size_t offset = 0; offset < now.size(); offset += kSectorBytes) {
      const std::string_view sector = now.substr(offset, kSectorBytes);
      if (sector != std::string_view(latest_).substr(offset, kSectorBytes))
        sectors_[offset].emplace_back(sector);
    }
    latest_ = now;
  }

  void sync() {
    durable_ = latest_;
    sizes_.clear();
    sectors_.clear();
  }

  void sync_size() {
    durable_.resize(latest_.size());
    sizes_.clear();
  }

  bool is_synced() const { return sizes_.empty() && sectors_.empty(); }

  std::string after_power_loss(Writeback writeback) const {
    std::string bytes = durable_;
    bytes.resize(kSectorBytes + std::max(durable_.size(), latest_.size()));
    for (const auto& [offset, later] : sectors_) {
      if (const size_t reached = writeback.reached(later.size()))
        bytes.replace(offset, later[reached - 1].size(), later[reached - 1]);
    }
    const size_t reached = writeback.reached(sizes_.size());
    bytes.resize(reached == 0 ? durable_.size() : sizes_[reached - 1]);
    return bytes;
  }

 private:
  std::string durable_, latest_;
  std::vector<size_t> sizes_;
  std::map<size_t, std::vector<std::string>> sectors_;
};

void remove_all_but_directories(const Image& image, const Path& folder, const Path& inner) {
  const std::vector<std::filesystem::directory_entry> entries(
      std::filesystem::directory_iterator(folder / inner), {});
  for (const auto& entry : entries) {
    const Path name = inner / entry.path().filename();
    if (entry.is_directory() && image.contains(name) && !image.at(name)) {
      remove_all_but_directories(image, folder, name);
    } else {
      std::filesystem::remove_all(entry);
    }
  }
}

}  // namespace

void write_image(const Image& image, const Path& folder) {
  remove_all_but_directories(image, folder, {});
  for (const auto& [name, contents] : image) {
    if (contents) {
      std::ofstream file(folder / name, std::ios::binary);
      require(!(file << *contents).flush().fail(), "cannot write {}", name.native());
    } else {
      std::filesystem::create_directory(folder / name);
    }
  }
}

// Stays open, so that its number is not reused.
struct Disk::Inode {
  Inode(int directory, const char* name)
      : descriptor(::openat(directory, name, O_RDONLY | O_CLOEXEC)),
        is_row_log(std::string_view(name) == format::kRowLogFile) {
    if (S_ISDIR(status_of(descriptor, "").st_mode)) return;
    mapping = ::mmap(nullptr, kLargestFileBytes, PROT_READ, MAP_SHARED, descriptor, 0);
    require(mapping != MAP_FAILED, "cannot map '{}'", name);
  }
  Inode(const Inode&) = delete;
  Inode& operator=(const Inode&) = delete;
  ~Inode() {
    if (!is_directory()) ::munmap(mapping, kLargestFileBytes);
    ::close(descriptor);
  }

  bool is_directory() const { return mapping == nullptr; }

  int descriptor;
  // That file is large and is only run-time state, so the disk follows just its first sectors.
  bool is_row_log;
  void* mapping = nullptr;
  bool is_unlinked = false;
  Versions versions;
  Entries entries;
};

Disk::Disk(const Path& folder) : root_(adopt(AT_FDCWD, folder.c_str())) {
  look(true);
  for (const auto& [number, inode] : inodes_) sync(number);
}

Disk::~Disk() = default;

Disk::Inode* Disk::adopt(int directory, const char* name) {
  std::unique_ptr<Inode>& inode = inodes_[status_of(directory, name).st_ino];
  if (!inode) inode = std::make_unique<Inode>(directory, name);
  return inode.get();
}

void Disk::look_at_directory(Inode& directory, Change& change) {
  dirent** listed = nullptr;
  const int count = ::scandirat(directory.descriptor, ".", &listed, nullptr, nullptr);
  require(count >= 0, "cannot list a directory");
  Entries now;
  for (int i = 0; i < count; ++i) {
    const std::string name = listed[i]->d_name;
    std::free(listed[i]);
    if (name != "." && name != "..") now[name] = adopt(directory.descriptor, name.c_str());
  }
  std::free(static_cast<void*>(listed));
  for (const auto& [name, inode] : directory.entries) {
    if (!now.contains(name)) change.bindings.push_back({&directory, name, nullptr});
  }
  for (const auto& [name, inode] : now) {
    if (directory.entries[name] != inode) change.bindings.push_back({&directory, name, inode});
    if (inode->is_directory()) look_at_directory(*inode, change);
  }
  directory.entries = std::move(now);
}

void Disk::look(bool at_directories) {
  if (at_directories) {
    Change change;
    look_at_directory(*root_, change);
    if (!change.bindings.empty()) changes_.push_back(std::move(change));
  }
  for (const auto& [number, inode] : inodes_) {
    if (inode->is_directory() || inode->is_unlinked) continue;
    const struct stat status = status_of(inode->descriptor, "");
    const size_t bytes =
        std::min<size_t>(status.st_size, inode->is_row_log ? 8 * kSectorBytes : SIZE_MAX);
    require(bytes <= kLargestFileBytes, "a file is too large for the simulated disk");
    inode->versions.see({static_cast<const char*>(inode->mapping), bytes});
    inode->is_unlinked = status.st_nlink == 0;
  }
}

void Disk::sync(uint64_t inode) {
  const auto found = inodes_.find(inode);
  if (found == inodes_.end()) return;  // outside the folder
  found->second->versions.sync();
  for (Change& change : changes_) {
    for (const Binding& binding : change.bindings)
      change.is_durable |= binding.directory == found->second.get();
  }
}

void Disk::sync_size(uint64_t inode) {
  if (inodes_.contains(inode)) inodes_.at(inode)->versions.sync_size();
}

bool Disk::has_unsynced_changes() const {
  return !std::ranges::all_of(changes_, &Change::is_durable) ||
         !std::ranges::all_of(inodes_,
                              [](auto& each) { return each.second->versions.is_synced(); });
}

Image Disk::image_after_power_loss(Random chance) const {
  std::map<const Inode*, Entries> directories;
  Writeback writeback(chance);
  for (const Change& change : changes_) {
    if (!change.is_durable && writeback.reached(1) == 0) continue;
    for (const Binding& binding : change.bindings)
      directories[binding.directory][binding.name] = binding.target;
  }
  Image image;
  for (std::vector<std::pair<Path, const Inode*>> todo{{{}, root_}}; !todo.empty();) {
    const auto [path, directory] = todo.back();
    todo.pop_back();
    for (const auto& [name, inode] : directories[directory]) {
      if (inode == nullptr) continue;
      std::optional<std::string>& contents = image[path / name];
      if (inode->is_directory()) {
        todo.emplace_back(path / name, inode);
      } else {
        contents = inode->versions.after_power_loss(Writeback(chance));
      }
    }
  }
  return image;
}

}  // namespace tdstore::testing
