// Whether a handle believes the run-time file, and the state that it uses while it does not.
#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "store/ring/commit_file.h"
#include "store/ring/live_state.h"

namespace tdstore::core {

// The run-time file is never synced. So it is believed only in the boot and the directory in which
// it was last reset, where the page cache has kept every store to it. Until then the handle has a
// state of its own, which lifecycle/ fills from the commit record. A writer then shares that state.
//
// The public calls are the steps of opening a store, and are made by one thread.
class RunTimeFile {
 public:
  // What a sound file says of the store's last writers, even if it cannot be believed.
  struct Hints {
    bool in_use = false;
    int64_t sequence = 0;
    int64_t head = 0;
  };
  struct Look {
    Commit commit;
    bool is_believable = false;
    // A release with an unknown layout stamped the file in this boot and this directory.
    bool is_of_another_release = false;
    std::optional<Hints> hints{};
  };

  static constexpr int64_t kBytes = LiveState::kFileBytes;

  RunTimeFile(const Home& home, const CommitFile& commit_file)
      : home_(home), commit_file_(commit_file) {}

  // Reads the commit record, and judges the file by it.
  Look look();

  // After a look that found the file believable, a reader follows it and a writer joins it. join()
  // throws BusyError if the other writers cannot share their mutexes with this process.
  void follow(bool has_writers);
  void join(bool is_alone, bool has_locks);

  // Otherwise the handle's own state starts as the commit record's, with the parts' words at zero.
  void start_from(const Commit& commit);
  // Narrows the own state to the rows that a recovery keeps. Returns false, and does nothing, if a
  // writer has come in the meantime and recovered the store itself.
  bool keep_only(IdRange kept);
  // A writer that is alone voids the file, makes the recovery durable, and shares its own state.
  void make_void();
  void share_own_state();

  void mark_in_use();
  // The last writer calls this at close. With `reset_locks` the file is left byte for byte as the
  // first writer found it, if nothing was written.
  void mark_unused(bool reset_locks);

  // True from a recovery in memory until a writer comes.
  bool shows_own_recovery() const { return has_recovered_ && believed_ == nullptr; }

 private:
  friend class Ring;

  // Words that never return to an earlier value. One of them changes before any row does.
  using Progress = std::array<int64_t, 6>;
  // For a reader that may have mapped the files of an overlay's lower layer.
  struct InOverlay {
    os::File file{};  // the run-time file
    Progress progress{};
    uint64_t commit_identity = 0;  // in its place, if there is no run-time file
    bool is_believable = false;
  };
  static Progress progress_of(const LiveState& state);

  // A read is valid only if this gives the same object at its end as at its start.
  LiveState& state() {
    LiveState* shared = believed_.load(std::memory_order_acquire);
    return shared != nullptr ? *shared : state_if_a_writer_came();
  }
  // The state that a writer, or a handle that is opening, may change.
  LiveState& live() {
    LiveState* shared = believed_.load(std::memory_order_relaxed);
    return shared != nullptr ? *shared : own_;
  }

  LiveState& file() const { return *reinterpret_cast<LiveState*>(mapping_.get()); }
  LiveState& state_if_a_writer_came();
  os::File map_for_reading();
  void map_for_writing();
  void map(const os::File& file, os::Access access);
  bool is_from_here() const;
  void write_own_state();
  bool check_not_copied_up() const;

  const Home& home_;
  const CommitFile& commit_file_;
  std::atomic<LiveState*> believed_{nullptr};
  Bytes mapping_;
  // The file must hold one of these to be believed. There is not always a place.
  int64_t stamp_ = 0;
  std::optional<int64_t> place_;
  // The epoch and the layout that look() saw. A writer that shares its state changes one of them.
  std::pair<int64_t, int64_t> seen_{};
  bool saw_first_layout_ = false;
  std::optional<InOverlay> in_overlay_;
  bool has_recovered_ = false;
  std::mutex mutex_;
  LiveState own_{};
};

}  // namespace tdstore::core
