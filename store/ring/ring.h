// The rows of a store as fixed-size slots in columns, shared with other processes.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>

#include "format/manifest.h"
#include "format/row_marks.h"
#include "format/store_files.h"
#include "store/memory/paging.h"
#include "store/os/process.h"
#include "store/ring/locks.h"
#include "store/ring/presence.h"
#include "store/ring/run_time_file.h"
#include "store/ring/undo_log.h"
#include "store/schema/match.h"

namespace tdstore::core {

class Reading;

// What a writable handle can sleep until.
enum class Signal : uint8_t {
  rows,  // a row may have become ready for a consumer or a sampler
  room,  // an append may no longer have to wait
};

// The ring owns the window, the mutexes, the pin, the undo log, the row log and the columns. It
// knows nothing of encoded keys, episodes or priorities: those are parts (part.h). Reads go through
// a Reading.
//
// It is thread-safe once attached. A forked child must not use it, and attaches anew.
class Ring {
 public:
  // Gives the id of each row of an update. It runs while the window stands still.
  using ChooseIds = std::function<std::vector<int64_t>(const Window&)>;

  Ring(Home home, std::shared_ptr<os::LockFile> commit_file);
  // For foreign data. `columns` has the mapped rows of each entry of the schema.
  Ring(Home home, int64_t capacity, Schema schema, const std::vector<Bytes>& columns);

  const Home& home() const { return home_; }
  const CommitFile& commit_file() const { return commit_file_; }
  // The number of slots, which is kMaxRows in a store that grows.
  int64_t slots() const { return capacity_; }
  std::optional<int64_t> capacity() const;  // none in a store that grows
  Window window() { return state().window(capacity_); }
  int64_t generation() { return state().generation.get(); }
  int64_t flushed_head() { return state().flushed_head.get(); }
  bool is_dirty() { return state().dirty.get() != 0; }
  // True while a read-only handle shows rows that it has recovered in its own memory.
  bool shows_own_recovery() const { return run_time_file_.shows_own_recovery(); }
  // Changes whenever an update ends or is rolled back.
  int64_t update_count();
  // Returns whether the rows are there, after sleeping for at most `longest`.
  bool wait_for_rows(const WaitOptions& wanted, Seconds longest);
  // Says whether the store has been deleted or replaced, and warns of that the first time.
  bool warn_if_gone();
  // For calls that are too quick to look each time. It looks once in a second.
  void warn_if_gone(std::chrono::steady_clock::time_point now) {
    const int64_t now_ns = std::chrono::nanoseconds(now.time_since_epoch()).count();
    if (now_ns >= next_look_ns_.load(std::memory_order_relaxed)) warn_if_gone();
  }

  // The features that any handle has declared so far. These throw UnsupportedError once a later
  // release has declared one that this release does not know, and so does every read and write.
  format::Features features();
  [[gnu::always_inline]] bool has(format::Feature feature) {
    follow_features(state());
    return format::Features{features_.load(std::memory_order_acquire)}.has(feature);
  }

  std::shared_ptr<const format::Manifest> manifest();  // with all that has been declared

  // Null until the schema is fixed.
  Table* table() {
    Table* loaded = table_.load(std::memory_order_acquire);
    return loaded != nullptr ? loaded : load_table();
  }
  Table& table_or_fail() {
    follow_features(state());  // for the late keys
    Table* loaded = table();
    if (loaded == nullptr) fail_no_schema();
    return *loaded;
  }
  Paging& paging() { return paging_; }

  // A part's words in the run-time file, to read and to change.
  template <class Shared>
  const Shared& words() {
    return state().block<Shared>();
  }
  template <class Shared>
  Shared& words_to_change() {
    return live().block<Shared>();
  }

  // Writing. Each call throws ReadOnlyError on a read-only handle, and LockTimeout.

  // Takes the write mutex, marks the store dirty, and waits until no snapshot needs the rows that
  // `touches` names.
  Held begin_write(const Touches& touches = {}) { return begin_write(touches, 0); }
  Held lock_edits();
  // Store::lock(). The user may keep the result for as long as they like, even past close.
  std::shared_ptr<void> lock_for_user(Seconds timeout);
  // Gives the first `slots` of every column their disk blocks, so that a full disk is an exception
  // and not a SIGBUS. The caller holds the write mutex.
  void reserve(const WholeTable& table, int64_t slots) {
    if (slots > live().reserved_slots) reserve_more(table, slots);
  }

  // Changes the manifest, and adds the feature to it. `amend` gets the next manifest, and returns
  // false if there is nothing to declare. Otherwise it makes and syncs the new files, in place of
  // any that an earlier attempt left. It runs under every mutex.
  using Amend = std::function<bool(format::Manifest& next, FlushLock& lock)>;
  void declare(format::Feature feature, const Amend& amend);
  bool is_locked_by_this_thread() const;  // through lock_for_user()

  // The caller of these two holds the write mutex. A sleeper notes the count, lets go of the mutex,
  // and then sleeps until the count has moved on, or for at most `longest`.
  void signal(Signal which);
  int64_t signal_count(Signal which) { return words_of(which).count.get(); }
  void sleep(Signal which, int64_t count, Seconds longest);

  // Tells subsets that the stamps of these rows change, as ChangeLog::record does. The caller got
  // the write mutex from begin_write().
  void log_stamps(std::span<const int64_t> ids, const Window& window,
                  const std::function<void(size_t first, size_t stop)>& change);

  // It is defined in append.h. The rows must fit in the ring, and there must be at least one.
  template <class Gate, class... Parts>
  IdRange append(const WholeTable& table, const Rows& rows, Gate& gate, Parts&... parts);
  // Notes the ids of this handle's next append in the run-time file, for claimed_ids().
  void claim();
  IdRange claimed_ids();

  // The result is false where a row has been evicted.
  std::vector<bool> update(Edit& edit, const WholeTable& table, const Rows& rows,
                           const ChooseIds& choose);
  int64_t undo_log_bytes() { return live().undo_end.get() - live().undo_origin.get(); }
  // Empties the undo log without a commit, if it has only scratch keys. Returns whether it did.
  bool drop_scratch_records(FlushLock& lock);
  // Drops all rows, and makes the next id at least `next_id`. It calls `commit` to make the empty
  // window durable. The caller holds every mutex.
  void clear(int64_t next_id, const std::function<void(const Window&)>& commit);

  // Flushing. The caller holds the flush mutex, or is the only writer and is opening the store.

  bool has_changes(const Commit& commit) {
    return window() != commit.window || undo_log_bytes() > 0;
  }
  // Checksums and syncs the rows that came after `commit`, and returns the window that is durable.
  Window make_rows_durable(const Commit& commit);
  void sync_columns();          // all but the scratch keys'
  void sync_scratch_columns();  // before a clean commit
  void touch_columns();         // for backup tools that compare times exactly
  // A failed sync may have dropped its pages, and the kernel reports that only once. So after one
  // failure these two throw IoError in every handle, until the files have been written again.
  template <class FileOrFolder>
  void sync(const FileOrFolder& holder);
  void check_no_sync_failed();

  // Opening and closing, for lifecycle/.

  RunTimeFile& run_time_file() { return run_time_file_; }
  // For a writer on a network filesystem.
  Presence& announce_presence();
  const std::optional<Presence>& presence() const { return presence_; }
  // Throws CorruptError unless every column has all of the window's rows.
  void check_files(const Window& window);
  // Throws CorruptError if readers would take damaged bytes for those of an unfinished update.
  void check_pending_update();
  // Counts every whole record of the undo log as unfinished, so that reads show the flushed bytes.
  void disregard_updates_since(const Commit& commit);
  // Fills the scratch keys' files with zeros, as far as the live rows reach or further.
  void erase_scratch_columns();
  // Writes the old bytes of the unfinished updates back to the live rows.
  void write_old_bytes_back(const Commit& commit);
  bool has_failed_sync() { return state().sync_failed.get() != 0; }
  // Calls `rewrite` on each of the ring's files, and then forgets the failure.
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);
  // Null if the write mutex is busy.
  Held try_lock_writers();

 private:
  friend class Edit;
  friend class FlushLock;
  friend class Pin;
  friend class Reading;

  LiveState& state() { return run_time_file_.state(); }
  LiveState& live() { return run_time_file_.live(); }
  void follow_features(const LiveState& now) {
    const int64_t revision = now.revision.get();
    if (revision != revision_seen_.load(std::memory_order_acquire)) load_manifest(revision);
  }
  void load_manifest(int64_t revision);
  LiveState::SignalWords& words_of(Signal which) {
    return live().signals[static_cast<size_t>(which)];
  }
  Held begin_write(const Touches& touches, int64_t appended);
  void finish_declaring();  // the caller holds the flush mutex
  Table* load_table();
  [[noreturn]] void fail_no_schema() const;
  static int64_t time_of_next_look();
  void notice_edit(const os::File& file);
  UndoLog::Range pending_records();

  Held take(os::RobustMutex& mutex) const;
  std::pair<Held, Held> take_with_edits(os::RobustMutex& other, Seconds timeout);
  [[noreturn]] void fail_timeout(const os::RobustMutex& mutex, Seconds timeout) const;
  void check_before_first_write();
  // The caller of each of these holds the write mutex.
  void make_ready(bool to_write, int64_t appended = 0);
  void empty_window(int64_t next_id, const std::function<void(const Window&)>& commit);
  void reserve_more(const WholeTable& table, int64_t slots);
  IdRange pinned_ids() { return {live().pin_next.load(), live().pin_end.load()}; }
  bool is_pinned(const Touches& touches) {
    const IdRange pinned = pinned_ids();
    return pinned.size() > 0 && touches && touches(pinned);
  }
  // These give up `writers`, and return once the pin has moved or gone.
  void wait_for_pin(Held writers);
  void wait_until_pin_moves(Held writers);

  int64_t save_old_bytes(const Commit& commit, const WholeTable& table, const Rows& rows,
                         std::span<const int64_t> ids);
  void write_checksums(const WholeTable& table, const Reading& reading, int64_t first);
  void wake_waiters();

  const Home home_;
  const CommitFile commit_file_;
  const UndoLog undo_log_;
  const int64_t capacity_;
  ChangeLog row_log_{*this, format::kRowLogFile};
  std::atomic<Table*> table_{nullptr};
  std::atomic<int64_t> revision_seen_{2 * home_.manifest.revision};
  std::atomic<uint32_t> features_{home_.manifest.features.bits};
  std::atomic<bool> has_checked_files_{false};
  std::atomic<bool> has_claim_{false};
  std::atomic<int64_t> wake_tick_ns_{0};
  std::atomic<int> wakes_in_tick_{0};
  std::atomic<int64_t> next_look_ns_{time_of_next_look()};
  std::atomic<bool> has_warned_of_going_{false};
  Paging paging_;
  RunTimeFile run_time_file_;
  std::mutex table_mutex_;  // guards these two
  std::shared_ptr<const format::Manifest> manifest_ =
      std::make_shared<format::Manifest>(home_.manifest);
  std::unique_ptr<Table> owned_table_;
  std::optional<Presence> presence_;  // last, so that its thread ends before the rest does
};

[[noreturn]] void fail_unknown_id(const Window& window, int64_t id);

// Throws OutOfRangeError for an id that is neither a row's, live or evicted, nor the -1 of padding.
inline void check_id_given_out(const Window& window, int64_t id) {
  if (id >= window.head || id < format::kNoRow) fail_unknown_id(window, id);
}

}  // namespace tdstore::core
