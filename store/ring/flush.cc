#include "store/ring/flush.h"

#include "format/checksum.h"
#include "store/encoded/segment_writer.h"
#include "store/episodes/catalogue_file.h"
#include "store/memory/buffer_pool.h"
#include "store/os/racy_reads.h"
#include "store/ring/priorities.h"
#include "store/ring/stock_meta.h"

namespace tdstore::core {
namespace {

// Small enough that a piece's rows and checksums stay in cache.
constexpr int64_t kPieceBytes = int64_t{1} << 20;

void for_each_file(const WholeTable& table, const std::function<void(const os::File&)>& use) {
  for (Column* column : table.columns) column->with_file(use);
}

void write_checksums(Session& session, const Window& window, int64_t first) {
  const WholeTable& table = session.table_or_fail().whole();
  const int64_t piece_rows = std::max<int64_t>(
      kPieceBytes / (table.row_bytes + table.links->row_bytes() + table.checksums->row_bytes()), 1);
  const Bytes piece = allocate_bytes(piece_rows * table.checksums->row_bytes());
  auto* checksums = reinterpret_cast<format::RowChecksum*>(piece.get());
  for (int64_t id = first; (id = std::max(id, session.live().tail.get())) < window.head;) {
    const int64_t count = std::min(window.run_from(id, window.head), piece_rows);
    const int64_t slot = window.slot(id);
    for (size_t leaf = 0; leaf < table.checked.size(); ++leaf) {
      Column& column = *table.checked[leaf];
      const os::RacyReads racy;
      format::checksum_rows(column.data(slot + count) + slot * column.row_bytes(),
                            column.row_bytes(), id, count, checksums + leaf, table.checked.size());
    }
    table.checksums->write(slot, piece.get(), count);
    os::step("flush: after some checksums");
    id += count;
  }
}

// Flush, beside running appends:
//  1. Note `head`, and checksum the rows between the last commit and it.
//  2. Read `tail` again. A row below it may have been hashed while torn, so it is not committed.
//  3. Sync the columns and the checksums.
// The caller then publishes the result, which is step 4.
Commit make_durable(Session& session, const FlushLock& lock) {
  os::before_long_work();
  session.check_no_sync_failed();
  LiveState& live = session.live();
  Commit next = lock.commit();
  const int64_t open_segment = live.open_segment();
  next.window = session.window();
  next.largest_priority = largest_priority(live);
  next.has_explicit_episodes = live.has_explicit_episodes.get();
  if (session.table() == nullptr) return next;
  if (session.is_durable())
    for_each_file(session.table()->whole(), [](const os::File& file) { file.start_sync(); });
  write_checksums(session, next.window, lock.commit().window.head);
  next.window.tail = std::min(live.tail_after_reading(), next.window.head);
  sync_columns(session);
  if (session.is_durable() && session.table()->whole().has_encoded)
    sync_segments(session, next.window.head, open_segment);
  return next;
}

bool has_changes(Session& session, const FlushLock& lock) {
  const LiveState& live = session.live();
  const Commit& commit = lock.commit();
  return session.window() != commit.window || live.has_unflushed_updates() ||
         largest_priority(live) != commit.largest_priority ||
         live.has_explicit_episodes.get() != commit.has_explicit_episodes;
}

// Priorities that change from here on may miss the sync, and wait for the next flush.
void publish_durably(Session& session, FlushLock& lock,
                     const std::function<void(Commit&)>& before_publishing) {
  const int64_t priorities_done = session.live().priority_log_done.get();
  Commit next = has_changes(session, lock) ? make_durable(session, lock) : lock.commit();
  if (before_publishing) before_publishing(next);
  lock.publish(next);
  session.live().priority_log_flushed.set(priorities_done);
  refresh_catalogue_file(session, next.window);
}

}  // namespace

void sync_columns(Session& session) {
  if (session.table() == nullptr || !session.is_durable()) return;
  for_each_file(session.table()->whole(), [&](const os::File& file) { session.sync_rows(file); });
}

void flush(Session& session, FlushLock& lock) {
  if (has_changes(session, lock)) publish_durably(session, lock, {});
  write_stock_meta(session, lock.commit().window, false);
}

void flush_and_mark_clean(Session& session, FlushLock& lock) {
  if (lock.commit().dirty == 0) {
    write_stock_meta(session, lock.commit().window, false);
    return;
  }
  publish_durably(session, lock, [&](Commit& next) {
    session.check_no_sync_failed();
    write_stock_meta(session, next.window, session.is_durable());
    next.dirty = 0;
  });
}

void start_background_flushes(Session& session) {
  if (!session.options.flush_interval || !session.is_durable()) return;
  const Seconds interval = *session.options.flush_interval;
  session.flusher.start(interval, [&session, interval, has_warned = false]() mutable {
    const LiveState& live = session.live();
    if (live.head.get() == live.flushed_head.get() && !live.has_unflushed_updates()) return;
    try {
      // Not waiting for long lets close() end this thread soon. A busy updater leaves gaps enough.
      os::RobustMutex& mutex = session.live().flush_mutex;
      if (!mutex.lock(os::Deadline(Seconds(0.5)))) return;
      FlushLock lock(session, Held(&mutex));
      // With many writers, one flush in each interval serves them all.
      const Seconds age = std::chrono::microseconds(os::wall_clock_us() - lock.commit().time_us);
      if (std::chrono::abs(age) >= interval / 2 && has_changes(session, lock)) flush(session, lock);
      has_warned = false;
    } catch (const std::exception& error) {
      if (!std::exchange(has_warned, true))
        session.options.warnings->add(fmt::format("a background flush failed: {}", error.what()));
    }
  });
}

}  // namespace tdstore::core
