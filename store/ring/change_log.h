// A shared log of the ids of rows that changed in place. A sampler follows it to keep its own
// structures right, such as its sum tree, without waiting for a writer or reading every row again.
#pragma once

#include <functional>
#include <mutex>
#include <span>
#include <vector>

#include "format/commit_record.h"
#include "store/ring/home.h"
#include "store/ring/word.h"

namespace tdstore::core {

class Ring;

// The log is a ring of ids in a file that is never synced. It is thread-safe.
//
// A writer, under the write mutex:
//  1. Puts the ids in the log, and advances `begun`.
//  2. Makes the changes.
//  3. Advances `done` to match.
// A follower looks again at the rows logged up to `begun`, but counts only those up to `done` as
// seen. So it stays right beside a writer that is stopped or dead.
class ChangeLog {
 public:
  // Positions in the log, which only grow. They lie in the run-time file.
  struct Positions {
    Word begun;
    Word done;
  };
  // How far a follower has got.
  struct Cursor {
    const Positions* positions = nullptr;  // these change when a writer ends a recovery in memory
    int64_t done = 0;
  };

  ChangeLog(Ring& ring, const char* file_name);

  // Logs those of the ids that are in `window`. It calls `change(first, stop)` to make the changes
  // for ids[first] up to ids[stop], several times if there are many.
  void record(Positions& positions, std::span<const int64_t> ids, const format::Window& window,
              const std::function<void(size_t first, size_t stop)>& change);
  // Steps 1 and 3 alone, for changes that must be made all at once. If there are too many to log,
  // the followers read every row again.
  void begin(Positions& positions, std::span<const int64_t> ids, const format::Window& window);
  static void finish(Positions& positions) {
    positions.done.set_before_writing(positions.begun.get());
  }

  // A follower takes its next cursor before it notes the window, which then holds every id logged.
  static Cursor cursor(const Positions& positions) { return {&positions, positions.done.get()}; }
  // Adds to `ids` the rows that may have changed since `last`. Returns false if the log does not
  // reach back that far, and the follower must then read every row again.
  bool read(Cursor last, Cursor next, std::vector<int64_t>& ids);

 private:
  int64_t* entries(bool to_write);

  const Home& home_;
  const char* const file_name_;
  const int64_t size_;
  std::mutex mutex_;
  Bytes mapping_;
  bool has_blocks_ = false;
};

}  // namespace tdstore::core
