// Where a store is and how one handle opened it. None of this changes while the handle is attached.
#pragma once

#include <memory>
#include <optional>

#include "format/manifest.h"
#include "format/store_files.h"
#include "format/text.h"
#include "store/os/directory.h"
#include "store/os/faults.h"
#include "store/ring/warnings.h"

namespace tdstore::core {

// What a handle is about to do, for which calls that could wait for good must first end.
enum class Leaving : uint8_t { no, closing, rebuilding };

struct AttachOptions {
  bool writable = false;
  // For verify and recover, which are read-only: open whatever can be opened, and check no rows.
  bool salvage = false;
  Seconds lock_timeout = StoreOptions().lock_timeout;
  std::optional<Seconds> flush_interval{};
  std::optional<uint64_t> seed{};
  // These two are for foreign data, which has no manifest to keep them in.
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
  std::optional<Seconds> write_timeout{};
  std::shared_ptr<std::atomic<Leaving>> leaving = std::make_shared<std::atomic<Leaving>>();
  bool is_onlooker = false;  // see store/onlooker.h
};

// A file under .tdstore/ is written under one of these names and then renamed. Each name belongs to
// the holder of one mutex.
inline constexpr const char* kEditScratch = "write.tmp";
inline constexpr const char* kFlushScratch = "flush.tmp";

struct Home {
  // For the store whose folder is `root`, and which is to be found at `path`.
  static Home of_store(const Path& path, const AttachOptions& options, const os::Directory& root);

  // Foreign data is a stock directory, an archive or a TorchRL checkpoint, opened in place.
  bool is_foreign() const { return !folder; }
  bool is_durable() const { return !manifest.temporary; }
  // The path, quoted for a message.
  std::string name() const { return quote(path.native()); }
  void warn(std::string message) const { options.warnings->add(std::move(message)); }

  void check_writable() const {
    if (!options.writable) fail_read_only();
  }
  // Throws NoSpaceError, or returns the bytes that would be left. Call it before a large write,
  // because a write that fails keeps the blocks that it did get, and so fills the disk.
  int64_t require_space(double needed) const;
  // Whether the store has been deleted, or something else has been put at its path. A store that
  // has only been moved is not gone, and the handle follows it. Neither throws IoError.
  bool is_gone() const;
  bool is_deleted() const;
  // Throws BusyError for a writer that this handle cannot share with, such as one "on another
  // machine".
  [[noreturn]] void fail_elsewhere(std::string_view where) const;
  [[noreturn]] void fail_read_only() const;
  // For a call that waits. Throws if another thread wants to close or rebuild the handle.
  void check_not_leaving() const;

  Path path;
  AttachOptions options;
  os::Directory root{};
  os::Directory folder{};       // .tdstore/
  format::Manifest manifest{};  // as it was at opening; the ring has the present one
  uint64_t directory_id = 0;
  bool is_on_network = false;
  bool is_checkpoint = false;  // TorchRL's
  os::Machine machine{};
};

[[noreturn]] void fail_closed(const Path& path);

// `folder` is .tdstore/. Throws CorruptError, or UnsupportedError for a later release's store.
format::Manifest read_manifest(const os::Directory& folder);

}  // namespace tdstore::core
