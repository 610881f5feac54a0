#include "store/ring/locks.h"

#include <algorithm>

#include "store/os/process.h"
#include "store/ring/ring.h"

namespace tdstore::core {
namespace {

// Then the next row would not go to slot 0, and stock readers would show dead slots before it.
bool has_unfinished_clear(const LiveState& live) {
  const int64_t head = live.head.get();
  return live.tail.get() == head && live.base.get() != head;
}

bool is_ready_but_for_an_update(const LiveState& live) {
  return live.dirty.get() != 0 && !has_unfinished_clear(live) && !live.has_pending_declaration();
}

bool is_ready_to_write(const LiveState& live) {
  return !live.has_pending_update() && is_ready_but_for_an_update(live);
}

}  // namespace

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

// Takes `other` and the edit mutex. It waits for either one while it holds nothing, so it holds up
// nobody for long, and a timeout names the process that is really in the way. Once it has the edit
// mutex it may wait for the other too, and it does so for longer each time, so as not to starve.
std::pair<Held, Held> Ring::take_with_edits(os::RobustMutex& other, Seconds timeout) {
  os::RobustMutex& edit_mutex = live().edit_mutex;
  if (Held held(other.try_lock() ? &other : nullptr); held && edit_mutex.try_lock())
    return {std::move(held), Held(&edit_mutex)};
  const os::Deadline deadline(timeout);
  const auto await = [&](os::RobustMutex& mutex) {
    if (!mutex.try_lock() && !mutex.lock(deadline)) fail_timeout(mutex, timeout);
    return Held(&mutex);
  };
  for (Seconds patience{0.001};; patience = std::min(2 * patience, timeout)) {
    if (Held held = await(other); edit_mutex.try_lock())
      return {std::move(held), Held(&edit_mutex)};
    if (Held edits = await(edit_mutex); other.lock(os::Deadline(patience)))
      return {Held(&other), std::move(edits)};
  }
}

// Only the flush mutex's owner can roll an update back, mark the store dirty, or finish a
// declaration or a clear. This polls rather than waits for that mutex. Its owner may be at the
// start of a long flush, or may be an edit that wants the write mutex, and either of those does the
// first three jobs by itself. An append that evicts none of an update's rows need not wait for it.
void Ring::make_ready(bool to_write, int64_t appended) {
  LiveState& shared = live();
  const auto is_ready = [&] {
    return to_write ? is_ready_to_write(shared) : !shared.has_pending_update();
  };
  if (is_ready()) return;
  for (const os::Deadline deadline(home_.options.lock_timeout); !is_ready();) {
    if (!shared.flush_mutex.try_lock()) {
      if (appended > 0 && is_ready_but_for_an_update(shared) &&
          shared.head.get() + appended - capacity_ <= shared.undo_oldest_id.get())
        return;
      if (!deadline.pause()) fail_timeout(shared.flush_mutex, home_.options.lock_timeout);
      continue;
    }
    FlushLock lock(*this, Held(&shared.flush_mutex));
    if (!to_write) return;
    lock.mark_dirty();
    if (!has_unfinished_clear(shared)) return;
    empty_window(0, [&](const Window& empty) {
      Commit next = lock.commit();
      next.window = empty;
      lock.publish(next);
    });
  }
}

void Ring::check_before_first_write() {
  home_.check_writable();
  if (presence_) presence_->check();
  if (table() == nullptr) return;
  // This comes before any change, since reserving space would pad a short file with zeros.
  check_files(window());
  has_checked_files_ = true;
}

Held Ring::begin_write(const Touches& touches, int64_t appended) {
  if (!has_checked_files_.load(std::memory_order_relaxed)) check_before_first_write();
  LiveState& shared = live();
  for (;;) {
    Held writers = take(shared.write_mutex);
    if (!is_ready_to_write(shared)) make_ready(true, appended);
    follow_features(shared);
    if (!is_pinned(touches)) return writers;
    wait_for_pin(std::move(writers));
  }
}

Held Ring::lock_edits() {
  home_.check_writable();
  if (presence_) presence_->check();
  Held edits = take(live().edit_mutex);
  follow_features(live());
  return edits;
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
//  1. Finish any declaration, and take in the features, which the other steps may depend on.
//  2. If the commit record is ahead of the run-time file, make it durable and adopt it.
//  3. If an update is unfinished, write its old bytes back. An append that would evict one of its
//     rows waits for this step.
FlushLock::FlushLock(Ring& ring, Held held)
    : ring_(ring), held_(std::move(held)), commit_(ring.commit_file().read()) {
  if (ring.presence_) ring.presence_->check();
  LiveState& live = ring.live();
  if (live.has_pending_declaration()) ring.finish_declaring();
  ring.follow_features(live);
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
  // The syncs before this may have hung for long enough to lose the store to another machine.
  if (ring_.presence_) ring_.presence_->check();
  if (!ring_.features().empty()) next.magic = format::kCommitMagicWithFeatures;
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
      ring_.take_with_edits(live.flush_mutex, ring_.home().options.lock_timeout);
  edits_ = std::move(edits);
  flush_lock_.emplace(FlushLock(ring_, std::move(flushes))).mark_dirty();
}

Held Edit::lock_writers(const Touches& touches) {
  LiveState& live = ring_.live();
  const Seconds timeout = ring_.home().options.lock_timeout;
  for (;; take_mutexes()) {
    const os::Deadline deadline(timeout);
    const bool is_free = live.write_mutex.try_lock();
    Held writers(is_free || live.write_mutex.lock(os::Deadline(std::min(patience_, timeout)))
                     ? &live.write_mutex
                     : nullptr);
    // A signal handler may have flushed on this thread during a wait, or got halfway through that.
    const int64_t sequence = is_free ? live.sequence.get() : ring_.commit_file().read().sequence;
    const bool is_current = flush_lock_->commit().sequence == sequence;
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
