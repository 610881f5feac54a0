#include "store/ring/locks.h"

#include <algorithm>

#include "store/os/process.h"
#include "store/ring/ring.h"

namespace tdstore::core {

Touches touches_any_of(std::span<const int64_t> ids) {
  return [ids](IdRange pinned) {
    return std::ranges::any_of(ids,
                               [&](int64_t id) { return id >= pinned.start && id < pinned.stop; });
  };
}

void Ring::fail_timeout(const os::RobustMutex& mutex, Seconds timeout) const {
  fail<LockTimeout>(
      "{} is locked by pid {}, which did not let go within {:g} s; if that process is stopped, "
      "continue or kill it",
      home_.name(), mutex.holder_pid(), timeout.count());
}

Held Ring::take(os::RobustMutex& mutex) const {
  const Seconds timeout = home_.options.lock_timeout;
  if (!mutex.try_lock() && !mutex.lock(os::Deadline(timeout))) fail_timeout(mutex, timeout);
  return Held(&mutex);
}

// It waits for one mutex and only tries the other, so it holds up nobody while it waits. A timeout
// therefore names the process that is really in the way.
std::pair<Held, Held> Ring::take_both(os::RobustMutex& first, os::RobustMutex& second,
                                      Seconds timeout) const {
  const os::Deadline deadline(timeout);
  for (os::RobustMutex *awaited = &first, *tried = &second;; std::swap(awaited, tried)) {
    if (!awaited->try_lock() && !awaited->lock(deadline)) fail_timeout(*awaited, timeout);
    Held held(awaited);
    if (!tried->try_lock()) continue;
    return awaited == &first ? std::pair(std::move(held), Held(tried))
                             : std::pair(Held(tried), std::move(held));
  }
}

// Only the flush mutex's owner can roll an update back or mark the store dirty. This polls rather
// than waits for that mutex. Its owner may be at the start of a long flush, or may be an edit that
// wants the write mutex, and either of those does the job first.
void Ring::make_ready_to_write(bool marks_dirty) {
  LiveState& shared = live();
  const os::Deadline deadline(home_.options.lock_timeout);
  while (shared.has_pending_update() || (marks_dirty && shared.dirty.get() == 0)) {
    if (shared.flush_mutex.try_lock()) {
      FlushLock lock(*this, Held(&shared.flush_mutex));
      if (marks_dirty) lock.mark_dirty();
    } else if (!deadline.pause()) {
      fail_timeout(shared.flush_mutex, home_.options.lock_timeout);
    }
  }
}

void Ring::check_before_first_write() {
  home_.check_writable();
  if (table() == nullptr) return;
  // This comes before any change, since reserving space would pad a short file with zeros.
  check_files(window());
  has_checked_files_ = true;
}

Held Ring::begin_write(const Touches& touches) {
  if (!has_checked_files_.load(std::memory_order_relaxed)) check_before_first_write();
  LiveState& shared = live();
  for (;;) {
    Held writers = take(shared.write_mutex);
    if (shared.has_pending_update() || shared.dirty.get() == 0) make_ready_to_write(true);
    if (!is_pinned(touches)) return writers;
    wait_for_pin(std::move(writers));
  }
}

Held Ring::lock_edits() {
  home_.check_writable();
  return take(live().edit_mutex);
}

Held Ring::try_lock_writers() {
  return Held(live().write_mutex.try_lock() ? &live().write_mutex : nullptr);
}

FlushLock::FlushLock(Ring& ring) : FlushLock(ring, ring.take(ring.live().flush_mutex)) {}

std::optional<FlushLock> FlushLock::try_within(Ring& ring, Seconds patience) {
  os::RobustMutex& mutex = ring.live().flush_mutex;
  if (!mutex.lock(os::Deadline(patience))) return std::nullopt;
  return FlushLock(ring, Held(&mutex));
}

// Repairing what a dead owner left:
//  1. If the commit record is ahead of the run-time file, make it durable and adopt it.
//  2. If an update is unfinished, write its old bytes back. No append runs meanwhile, because an
//     append that finds an unfinished update waits for this step.
FlushLock::FlushLock(Ring& ring, Held held)
    : ring_(ring), held_(std::move(held)), commit_(ring.commit_file().read()) {
  LiveState& live = ring.live();
  if (commit_.sequence != live.sequence.get()) {
    ring.commit_file().finish_writing(commit_);
    live.adopt(commit_);
  }
  if (live.has_pending_update()) {
    ring.write_old_bytes_back(commit_);
    os::step("roll back: before it shows");
    live.undo_done.set(live.undo_end.get());
  }
}

void FlushLock::publish(Commit next) {
  LiveState& live = ring_.live();
  if (next.dirty == 0) {
    // This comes first, so that after a death here the next writer marks the store dirty again.
    live.closed_at_us.set(os::wall_clock_us());
    live.dirty.set(0);
  }
  commit_ = ring_.commit_file().write(next);
  os::step("commit: before it is adopted");
  live.adopt(commit_);
}

void FlushLock::mark_dirty() {
  if (commit_.dirty != 0) {
    ring_.live().dirty.set(1);
    return;
  }
  Commit next = commit_;
  next.dirty = 1;
  publish(next);
}

Edit::Edit(Ring& ring) : ring_(ring) {
  if (!ring.has_checked_files_.load(std::memory_order_relaxed)) ring.check_before_first_write();
  take_mutexes();
}

void Edit::take_mutexes() {
  LiveState& live = ring_.live();
  auto [flushes, edits] =
      ring_.take_both(live.flush_mutex, live.edit_mutex, ring_.home().options.lock_timeout);
  edits_ = std::move(edits);
  flush_lock_.emplace(FlushLock(ring_, std::move(flushes))).mark_dirty();
}

Held Edit::lock_writers(const Touches& touches) {
  LiveState& live = ring_.live();
  const Seconds timeout = ring_.home().options.lock_timeout;
  for (;; take_mutexes()) {
    const os::Deadline deadline(timeout);
    Held writers(live.write_mutex.lock(os::Deadline(std::min(patience_, timeout)))
                     ? &live.write_mutex
                     : nullptr);
    // A signal handler may have flushed on this thread during that wait.
    const bool is_current = flush_lock_->commit().sequence == live.sequence.get();
    if (writers && is_current && !ring_.is_pinned(touches)) return writers;
    // A stopped appender or a long snapshot must not hold up flushes as well.
    flush_lock_.reset();
    edits_.reset();
    if (!writers) {
      if (!live.write_mutex.lock(deadline)) ring_.fail_timeout(live.write_mutex, timeout);
      live.write_mutex.unlock();
      patience_ *= 2;
    } else if (is_current) {
      ring_.wait_for_pin(std::move(writers));
    } else {
      writers.reset();
    }
  }
}

}  // namespace tdstore::core
