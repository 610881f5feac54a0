// The bytes of the run-time file, .tdstore/live. Only this folder reads or writes them.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <span>

#include "format/commit_record.h"
#include "store/os/robust_mutex.h"
#include "store/ring/change_log.h"
#include "store/ring/word.h"

namespace tdstore::core {

// Each part has one block of words in the file. A part's struct names its block in `kBlock`.
enum class Block : uint8_t { encoded, episodes, priorities, hiding, late_keys, consumers, rate };

// Words that change together share a line of cache. Spare words and spare blocks are zero, and are
// there for later features.
struct LiveState {
  static constexpr int kVersion = 2;  // raise it if a released word moves or changes its meaning
  static constexpr int64_t kFileBytes = 4096;
  using BlockWords = std::array<Word, 32>;

  // `head` is read first, so that no row of the result is overwritten or still unwritten. If this
  // thread is held up just then, appends move `tail` on, and a full ring would look short or empty.
  format::Window window(int64_t capacity) const {
    constexpr int kMostTries = 8;
    for (int tries = 1;; ++tries) {
      format::Window window{.capacity = capacity, .head = head.get()};
      window.base = base.get();
      window.tail = std::min(tail.get(), window.head);
      window.base = std::min(window.base, window.tail);
      const bool may_be_short = window.tail > window.base && window.size() < capacity;
      if (!may_be_short || head.get() == window.head || tries == kMostTries) return window;
    }
  }
  bool has_pending_declaration() const { return revision.get() % 2 != 0; }
  bool has_pending_update() const { return undo_done.get() != undo_end.get(); }

  template <class Shared>
  Shared& block() {
    static_assert(sizeof(Shared) <= sizeof(BlockWords) && sizeof(Shared) % sizeof(Word) == 0);
    return reinterpret_cast<Shared&>(blocks[static_cast<size_t>(Shared::kBlock)]);
  }

  // All words from `generation` to the end of the blocks.
  std::span<Word> words() { return {&generation, reinterpret_cast<Word*>(&write_mutex)}; }
  // Whether the file has this layout, and no word is damaged.
  bool is_sound();
  // Follows a new commit record, which also empties the undo log.
  void adopt(const format::Commit& commit);
  // Only while no other writer is attached.
  void reset_locks(uint64_t namespace_id);

  // These three are the same in every release.
  Word epoch;   // random for each reset, and zero during one
  Word stamp;   // of the boot, the directory and this file
  Word layout;  // the kLiveLayout of the release that last wrote the file
  // The first release keeps its state here, so that state stays whole while it is taken over.
  std::array<std::byte, 1000> first_layout;

  alignas(64) Word generation;
  Word sequence;  // of the last commit record that is known to be durable
  Word dirty;
  Word closed_at_us;  // when the files last became clean, or zero if that was in another directory
  Word flushed_head;
  Word sync_failed;
  Word in_use;  // from the first writable open to the last close, so a copy of the folder shows it
  Word place;   // like `stamp`, but it stays the same when the filesystem is mounted again
  std::array<Word, 8> spare_beside_the_commit;

  Word base;
  Word tail;
  Word head;
  // The ids that the last claimed append got. They count once `head` has reached their stop.
  Word claim_start;
  Word claim_stop;  // or zero
  // Twice the manifest's revision, and odd while the manifest is being replaced.
  Word revision;
  std::array<Word, 2> spare_beside_the_window;

  // One for each Signal. Sleepers spin on these, so they have a line of cache to themselves.
  struct SignalWords {
    Word count;
    Word has_sleepers;
  };
  std::array<SignalWords, 2> signals;
  std::array<Word, 4> spare_beside_the_signals;

  // Positions in the undo log, which only grow. The file starts at `undo_origin`. The records
  // from `undo_done` to `undo_end` belong to an update that has not finished.
  Word undo_origin;
  Word undo_done;
  Word undo_end;
  ChangeLog::Positions row_log;  // of the ids whose keys or stamps have changed
  Word stamped_to;      // the position in the row log up to which there may be changes of stamps
  Word undo_oldest_id;  // of the unfinished update's rows
  Word undo_needed_to;  // the records after this position have only scratch keys
  std::array<Word, 24> spare_beside_the_undo_log;

  std::array<BlockWords, 8> blocks;

  // The first writer to attach resets everything from here on. locks.h has the mutexes' rules.
  os::RobustMutex write_mutex;
  int64_t reserved_slots;  // how many slots have disk blocks in every column
  // A snapshot has yet to copy these ids, if `pin_mutex` has a live owner.
  alignas(64) std::atomic<int64_t> pin_next;
  std::atomic<int64_t> pin_end;
  os::RobustMutex pin_mutex;
  alignas(64) os::RobustMutex edit_mutex;
  os::RobustMutex flush_mutex;
  uint64_t undo_records;  // counts the records written, including those that never showed
  uint64_t pid_namespace;
};
static_assert(sizeof(LiveState) <= LiveState::kFileBytes && offsetof(LiveState, layout) == 16 &&
              offsetof(LiveState, generation) == 1024 && offsetof(LiveState, write_mutex) == 3584);

// The last field's place also tells apart builds whose mutexes differ in size.
inline constexpr int kLiveLayout =
    LiveState::kVersion * LiveState::kFileBytes + offsetof(LiveState, pid_namespace);

}  // namespace tdstore::core
