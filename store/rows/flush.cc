// Making a session's rows durable.

#include "store/rows/session.h"
#include "store/rows/stock_meta.h"

namespace tdstore::core {

bool Session::has_changes(const Commit& last) {
  bool found = ring_.has_changes(last);
  for_each_part([&](auto& part) { found = found || part.has_changes(last); });
  return found;
}

// Flush, under the flush mutex alone, so that appends go on:
//  1. Let each part note how far it has got. Then note the window.
//  2. Checksum the rows that are new since the last commit, and sync the columns.
//  3. Let each part sync its own files.
//  4. Write the commit record, with the rows that stayed whole during step 2.
//  5. Let each part count as flushed what it noted in step 1.
// `prepare` does steps 2 and 3, where they are needed.
void Session::commit(FlushLock& lock, const std::function<void(Commit& next)>& prepare) {
  for_each_part([](auto& part) { part.begin_flush(); });
  Commit next = lock.commit();
  prepare(next);
  for_each_part([&](auto& part) { part.record(next); });
  lock.publish(next);
  for_each_part([&](auto& part) { part.end_flush(next.window); });
}

void Session::make_durable(Commit& next) {
  next.window = ring_.make_rows_durable(next);
  for_each_part([&](auto& part) { part.sync(next.window); });
}

void Session::flush(FlushLock& lock) {
  if (has_changes(lock.commit())) commit(lock, [&](Commit& next) { make_durable(next); });
  write_stock_meta(ring_, lock.commit().window, false);
}

void Session::flush_and_mark_clean(FlushLock& lock) {
  if (lock.commit().dirty == 0) {
    write_stock_meta(ring_, lock.commit().window, false);
    return;
  }
  commit(lock, [&](Commit& next) {
    if (has_changes(next)) make_durable(next);
    ring_.check_no_sync_failed();
    ring_.sync_scratch_columns();
    ring_.touch_columns();
    write_stock_meta(ring_, next.window, home().is_durable());
    next.dirty = 0;
  });
}

void Session::start_background_flushes() {
  if (!home().options.flush_interval || !home().is_durable()) return;
  const Seconds interval = *home().options.flush_interval;
  flusher_.start(interval, [this, interval, has_warned = false]() mutable {
    if (!ring_.is_dirty()) return;
    try {
      if (ring_.warn_if_gone() && home().is_deleted()) return;
      // A short wait lets close() end this thread soon. A busy updater leaves gaps enough.
      std::optional<FlushLock> lock = FlushLock::try_within(ring_, Seconds(0.5));
      if (!lock) return;
      // With many writers, one flush in each interval serves them all.
      const Seconds age = std::chrono::microseconds(os::wall_clock_us() - lock->commit().time_us);
      if (std::chrono::abs(age) >= interval / 2 && has_changes(lock->commit())) flush(*lock);
      has_warned = false;
    } catch (const std::exception& error) {
      if (!std::exchange(has_warned, true))
        home().warn(fmt::format("a background flush failed: {}", error.what()));
    }
  });
}

}  // namespace tdstore::core
