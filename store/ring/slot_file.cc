#include "store/ring/slot_file.h"

#include "format/file_names.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

// The folder that the file is in, made if it is missing. Those above it are synced.
os::Directory folder_of(const Home& home, const std::string& path) {
  os::Directory folder = home.root.open_directory("");
  for (const Path& name : Path(path).parent_path()) {
    folder.make_directory(name);
    if (home.is_durable() && name != format::kStoreFolder) folder.sync();
    folder = folder.open_directory(name);
  }
  return folder;
}

}  // namespace

SlotFile::SlotFile(Ring& ring, std::string file_name, int64_t item_bytes)
    : ring_(ring),
      path_(format::join(format::kStoreFolder, file_name)),
      column_(
          own_column_.emplace(column_home_, path_, item_bytes, Column::Use{.keep_open = true})) {}

SlotFile::SlotFile(Ring& ring, std::string path, Column& column)
    : ring_(ring), path_(std::move(path)), column_(column) {}

void SlotFile::create(Ring& ring, const std::string& file_name, int64_t item_bytes) {
  create_at(ring, format::join(format::kStoreFolder, file_name), item_bytes);
}

void SlotFile::create_at(Ring& ring, const std::string& path, int64_t item_bytes) {
  const Home& home = ring.home();
  const os::Directory folder = folder_of(home, path);
  if (item_bytes == 0) return;
  const int64_t slots = ring.window().extent();
  home.root.remove(path);
  home.require_space(static_cast<double>(slots) * static_cast<double>(item_bytes));
  const os::File file = home.root.create_file(path);
  file.allocate(0, slots * item_bytes);
  if (!home.is_durable()) return;
  file.sync();
  folder.sync();
}

void SlotFile::allocate(int64_t slots) {
  const int64_t lacking = slots - column_.slots_on_disk();
  if (lacking > 0)
    ring_.home().require_space(static_cast<double>(lacking) *
                               static_cast<double>(column_.row_bytes()));
  column_.reserve(reserved_, slots, false);
  reserved_ = slots;
}

void SlotFile::reserve_more(int64_t slots) {
  constexpr int64_t kLeastAheadBytes = int64_t{8} << 10;
  constexpr int64_t kMostAheadBytes = int64_t{8} << 20;
  os::before_long_work();
  check();  // first, since reserving would pad a short file with zeros
  const int64_t width = std::max<int64_t>(column_.row_bytes(), 1);
  const int64_t ahead = std::clamp(slots / 4, kLeastAheadBytes / width, kMostAheadBytes / width);
  try {
    allocate(std::min(slots + ahead, ring_.slots()));
  } catch (const NoSpaceError&) {
    allocate(slots);
  }
}

void SlotFile::sync() {
  column_.with_file([&](const os::File& file) { ring_.sync(file); });
}

void SlotFile::repair(const Window& window) {
  const os::Directory& root = ring_.home().root;
  const os::Directory folder = folder_of(ring_.home(), path_);
  if (column_.row_bytes() == 0) return;
  if (!root.status(path_)) root.create_file(path_);
  if (window.extent() > reserved_) allocate(window.extent());
  sync();
  ring_.sync(folder);
}

}  // namespace tdstore::core
