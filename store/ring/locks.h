// The writers' mutexes. Taking one also finishes or undoes whatever its last holder left half done.
#pragma once

#include <memory>

#include "store/session/session.h"

namespace tdstore::core {

struct Unlock {
  void operator()(os::RobustMutex* mutex) const { mutex->unlock(); }
};
using Held = std::unique_ptr<os::RobustMutex, Unlock>;

// Throws LockTimeout, naming the holder.
Held take(const Session& session, os::RobustMutex& mutex, Seconds timeout);
[[noreturn]] void fail_timeout(const Session& session, const os::RobustMutex& mutex,
                               Seconds timeout);

// Owns the commit record, the checksums, the undo log and the meta.json files. Appends do not need
// it, so they go on during a flush.
class FlushLock {
 public:
  explicit FlushLock(Session& session)
      : FlushLock(session,
                  take(session, session.live().flush_mutex, session.options.lock_timeout)) {}
  FlushLock(Session& session, Held held);

  const Commit& commit() const { return commit_; }
  // Makes `next` the durable commit record. The undo log must no longer be needed.
  void publish(Commit next);
  // Must come before any change to the rows' files.
  void mark_dirty();

 private:
  Session& session_;
  Held held_;
  Commit commit_;
};

// Keeps other writers out, with no update left half done.
Held lock_writers(Session& session, Seconds timeout);

// Stamps `next` as the successor of the record on disk, and writes it there durably.
Commit write_commit(const Session& session, Commit next);

}  // namespace tdstore::core
