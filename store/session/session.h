// One handle's attachment to a store, within one process. The protocols are the functions that take
// a Session, a file to each; spec/protocols.md states them together.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>

#include "format/store_files.h"
#include "format/torchrl_checkpoint.h"
#include "store/memory/paging.h"
#include "store/os/lock_file.h"
#include "store/os/turn.h"
#include "store/schema/table.h"
#include "store/session/background.h"
#include "store/session/live_state.h"
#include "store/session/recent_pieces.h"
#include "store/session/streams.h"
#include "store/session/warnings.h"

namespace tdstore::core {

class Catalogue;
struct ForeignLinks;

struct SessionOptions {
  bool writable = false;
  // Read-only, for verify and recover: opens whatever can be opened, and checks no rows.
  bool salvage = false;
  Seconds lock_timeout = StoreOptions().lock_timeout;
  std::optional<Seconds> flush_interval{};
  std::optional<uint64_t> seed{};
  // For foreign data, which has no manifest to keep them.
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
  std::shared_ptr<Warnings> warnings = std::make_shared<Warnings>();
};

// Bytes of the commit file on which kernel locks are taken.
enum LockByte : uint8_t {
  kGateByte,     // exclusive, while a writable handle opens or closes
  kWritersByte,  // shared by writable handles
  kHandlesByte,  // shared by all handles; exclusive while the store is replaced
};

// Every handle also shares a byte that stands for its process. Only describe() looks at these.
inline constexpr int kFirstProcessByte = 1024;
inline constexpr int kMostProcessIds = 1 << 22;  // Linux's PID_MAX_LIMIT
constexpr int process_byte(int pid, bool writable) {
  return kFirstProcessByte + 2 * pid + (writable ? 1 : 0);
}

// Every handle shares a byte that stands for its release's run-time layout.
inline constexpr int kFirstLayoutByte = 1 << 29;
constexpr int layout_byte(int layout, bool writable) {
  return kFirstLayoutByte + 2 * layout + (writable ? 1 : 0);
}

// A handle that has written holds the byte this far past its writer number.
inline constexpr int kFirstWriterNumberByte = 1 << 30;

// Names under .tdstore/ for files in the making, one for each mutex.
inline constexpr const char* kWriteScratch = "write.tmp";
inline constexpr const char* kFlushScratch = "flush.tmp";

// Thread-safe once attached. Not usable in a forked child, which attaches anew.
class Session {
 public:
  Session(Path store_path, SessionOptions session_options);

  bool is_foreign() const { return !folder; }
  bool is_durable() const { return !manifest.temporary; }
  std::optional<int64_t> ring_capacity() const;

  // The shared state or, while that cannot be believed, this handle's own. A read is valid only if
  // it ends with the state that it began with.
  const LiveState& state() {
    const LiveState* shared = believed.load(std::memory_order_acquire);
    return shared != nullptr ? *shared : state_if_a_writer_came();
  }
  Window window() { return state().window(capacity); }
  // For writable sessions.
  LiveState& live() const { return *reinterpret_cast<LiveState*>(live_mapping.get()); }

  // Null until the schema is fixed.
  Table* table() {
    Table* loaded = table_.load(std::memory_order_acquire);
    return loaded != nullptr ? loaded : load_table();
  }
  Table& table_or_fail();
  void set_table(std::unique_ptr<Table> table);
  const EpisodeRule& episode_rule();  // needs the table

  Commit read_commit() const;
  // Maps the run-time file for reading, if it is there and whole.
  void map_live_read_only();
  void map_live(const os::File& file, os::Access access);
  // A failed sync may have dropped its pages, and the kernel reports that only once. So from then
  // on every call fails, in all handles.
  template <class FileOrFolder>
  void sync_rows(const FileOrFolder& holder) const;
  void check_no_sync_failed() const;
  void check_writable() const {
    if (!options.writable) fail_read_only();
  }

  const Path path;
  const SessionOptions options;
  const uint64_t serial;  // unique in this process
  os::Directory root;
  os::Directory folder;  // .tdstore/; empty for foreign data
  uint64_t directory_id = 0;
  std::string boot_id;
  int64_t stamp = 0;  // what the run-time file must hold to be believed
  bool is_on_network = false;
  format::Manifest manifest;
  int64_t capacity = format::kMaxRows;
  std::shared_ptr<os::LockFile> commit_file;
  os::File undo_file;

  Bytes live_mapping;
  std::atomic<const LiveState*> believed{nullptr};
  LiveState own_state{};
  int64_t doubted_epoch = 0;
  std::optional<RowReport> recovery;
  std::vector<Problem> passed_over;  // what would have stopped any open but a salvage

  const uint64_t random_seed;
  std::atomic<uint64_t> batches_drawn{0};
  std::atomic<bool> files_checked{false};
  std::atomic<bool> has_claim{false};
  std::atomic<int64_t> last_wake_ns{0};

  Streams streams;
  std::atomic<int64_t> writer_number{-1};
  os::Turn catalogue_turn;
  std::shared_ptr<Catalogue> catalogue;
  Paging paging;
  Segments segments;
  RecentPieces recent_pieces;
  struct OpenSegment {
    int64_t name = 0;
    os::File file;
  } open_segment;  // under the write mutex
  struct PriorityLog {
    std::mutex mutex;
    Bytes mapping;
    bool has_blocks = false;
  } priority_log;
  struct {
    os::Turn turn;
    std::shared_ptr<ForeignLinks> owned_links;
    std::atomic<const ForeignLinks*> links{nullptr};
    std::optional<format::CheckpointPriorities> priorities;
  } foreign;

 private:
  const LiveState& state_if_a_writer_came();
  Table* load_table();
  void notice_edit(const os::File& file);
  [[noreturn]] void fail_read_only() const;

  std::mutex state_mutex_;
  std::mutex table_mutex_;
  std::unique_ptr<Table> owned_table_;
  std::atomic<Table*> table_{nullptr};
  std::optional<EpisodeRule> episode_rule_;
  std::atomic<bool> has_episode_rule_{false};

 public:
  Background flusher;  // last, so that its thread ends before the rest does
};

[[noreturn]] void fail_elsewhere(const Session& session, std::string_view where);

}  // namespace tdstore::core
