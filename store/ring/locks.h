// The writers' mutexes. The kernel frees one when its owner dies, and the next owner then finishes
// or undoes whatever was left half done.
//
//  - The write mutex guards the rows and the window. Appends take no other, so it is held only to
//    copy bytes, and never to wait for a flush or for an update's sync.
//  - The flush mutex guards the commit record, the checksums, the undo log and meta.json.
//  - The edit mutex is held by the slow changes (update, clear, attributes, fixing the schema and
//    declaring a feature), and by the user's lock().
//
// Only the owner of the edit mutex, or the last writer as it closes, may wait for one of the other
// two while it holds one. There is one such owner at a time, so there is no deadlock, whatever the
// user calls inside lock().
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "store/os/robust_mutex.h"
#include "store/ring/commit_file.h"

namespace tdstore::core {

class Ring;

struct Unlock {
  void operator()(os::RobustMutex* mutex) const { mutex->unlock(); }
};
using Held = std::unique_ptr<os::RobustMutex, Unlock>;

// Says whether a write would change any of the rows that a snapshot has pinned.
using Touches = std::function<bool(IdRange pinned)>;
// For a write to these rows. It borrows `ids`.
Touches touches_any_of(std::span<const int64_t> ids);

// The flush mutex.
class FlushLock {
 public:
  // Throws LockTimeout.
  explicit FlushLock(Ring& ring);
  // Gives nothing if the mutex is still busy after `patience`.
  static std::optional<FlushLock> try_within(Ring& ring, Seconds patience);

  const Commit& commit() const { return commit_; }
  // Makes `next` the durable commit record. The undo log must no longer be needed.
  void publish(Commit next);
  // This must come before any change to the rows' files.
  void mark_dirty();

 private:
  friend class Edit;
  friend class Ring;
  FlushLock(Ring& ring, Held held);

  Ring& ring_;
  Held held_;
  Commit commit_;
};

// The edit mutex and the flush mutex, on a store that has been marked dirty. Appends go on beside
// an edit, except while it also holds the write mutex.
class Edit {
 public:
  explicit Edit(Ring& ring);

  FlushLock& flush_lock() { return *flush_lock_; }
  // Takes the write mutex too, at a time when no snapshot needs the rows that `touches` names. If
  // that takes long, it lets go of the other two mutexes while it waits, so flushes and other edits
  // may have happened by the time that it returns.
  Held lock_writers(const Touches& touches);

 private:
  void take_mutexes();

  Ring& ring_;
  Held edits_;
  std::optional<FlushLock> flush_lock_;
  Seconds patience_{0.25};
};

}  // namespace tdstore::core
