// The run-time file, .tdstore/live: what attached processes share. It is no part of the stored
// format, and is believed only in the boot and the directory in which it was last reset.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "format/commit_record.h"
#include "store/os/robust_mutex.h"

namespace tdstore::core {

using format::Commit;
using format::Window;

// A 56-bit number with a check byte, so that damage to the file is noticed when it is opened.
class Word {
 public:
  static constexpr uint64_t kMask = (uint64_t{1} << 56) - 1;

  int64_t get() const { return static_cast<int64_t>(bits_.load(std::memory_order_acquire) >> 8); }
  void set(int64_t value) { bits_.store(encode(value), std::memory_order_release); }
  // Also ordered before every later store, even those of a memcpy that bypasses the cache.
  void set_before_writing(int64_t value) {
    bits_.store(encode(value), std::memory_order_seq_cst);
    std::atomic_thread_fence(std::memory_order_release);
  }
  bool is_sound() const {
    const uint64_t bits = bits_.load(std::memory_order_relaxed);
    return bits == encode(static_cast<int64_t>(bits >> 8));
  }
  // What the futex at this address holds while the word is `value`.
  static uint32_t futex_value(int64_t value) { return static_cast<uint32_t>(encode(value)); }

 private:
  static uint64_t encode(int64_t value) {
    const auto bits = static_cast<uint64_t>(value);
    uint64_t check = bits ^ (bits >> 32);
    check ^= check >> 16;
    check ^= check >> 8;
    return bits << 8 | (check & 0xFF);
  }

  std::atomic<uint64_t> bits_;
};

// Lines of cache are shared by fields that change together.
struct LiveState {
  static constexpr int kVersion = 1;  // raise it with any change to the fields or to their use
  static constexpr int64_t kFileBytes = 4096;

  // `head` is read first, so that no row in the result has been overwritten or is still unwritten.
  Window window(int64_t capacity) const {
    Window window{.capacity = capacity, .head = head.get()};
    window.base = base.get();
    window.tail = std::min(tail.get(), window.head);
    window.base = std::min(window.base, window.tail);
    return window;
  }
  // For a reader that has just copied rows: those below this may be torn.
  int64_t tail_after_reading() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return tail.get();
  }
  bool has_pending_update() const { return undo_done.get() != undo_end.get(); }
  bool has_unflushed_updates() const {
    return undo_end.get() != undo_origin.get() ||
           priority_log_done.get() != priority_log_flushed.get();
  }
  int64_t open_segment() const { return after_open_segment.get() - 1; }  // or -1
  bool is_sound() const;

  // Takes all but the first three words and the locks from a commit record.
  void reset_to(const Commit& commit, uint64_t directory_id);
  // Follows a new commit record, which also empties the undo log.
  void adopt(const Commit& commit);
  void reset_locks(uint64_t namespace_id);

  // These three are the same in every release.
  Word epoch;   // random for each reset, and zero during one
  Word stamp;   // of the boot, the directory and this file
  Word layout;  // the kLiveLayout of the release that reset it
  Word generation;
  Word sequence;  // of the last commit record that is known to be durable
  Word dirty;
  Word closed_at_us;  // when the files last became clean, or zero if that was in another directory
  Word flushed_head;
  Word sync_failed;
  Word in_use;  // from the first writable open to the last close; a copy of the folder shows it
  Word largest_priority;  // the bits of a float
  Word has_explicit_episodes;
  Word ends_marked;  // counts the calls of end_episode()

  alignas(64) Word base;
  Word tail;
  Word head;
  // The ids of the last claimed append, which count once `head` has reached their stop.
  Word claim_start;
  Word claim_stop;  // or zero

  // Positions in the undo log, which only grow. The file starts at `undo_origin`. The records
  // from `undo_done` to `undo_end` belong to an update that has not finished.
  alignas(64) Word undo_origin;
  Word undo_done;
  Word undo_end;

  // Positions in the priority log, which only grow.
  alignas(64) Word priority_log_begun;
  Word priority_log_done;
  Word priority_log_flushed;

  // The name of the segment that takes new pieces, plus one, and its size.
  alignas(64) Word after_open_segment;
  Word open_segment_bytes;
  Word freed_below;  // no live row refers to a segment of an earlier name

  // Lock order: write, then flush. The pin's mutex is only tried.
  alignas(64) os::RobustMutex write_mutex;
  int64_t reserved_slots;  // that have disk blocks in every column
  int64_t removed_below;   // freed segments whose files are gone
  uint32_t writers_seen;   // counts on from a random number, to give each handle its own
  // A snapshot has yet to copy these ids, if `pin_mutex` has a live owner.
  alignas(64) std::atomic<int64_t> pin_next;
  std::atomic<int64_t> pin_end;
  os::RobustMutex pin_mutex;
  os::RobustMutex flush_mutex;
  int64_t catalogued_head;  // when a flush last wrote the catalogue file
  int64_t first_unsynced_segment;
  uint64_t pid_namespace;
  int32_t first_writer_pid;
};
static_assert(sizeof(LiveState) <= LiveState::kFileBytes && offsetof(LiveState, layout) == 16);

// The last field's place also tells apart builds whose mutexes differ in size.
inline constexpr int kLiveLayout =
    LiveState::kVersion * LiveState::kFileBytes + offsetof(LiveState, first_writer_pid);

}  // namespace tdstore::core
