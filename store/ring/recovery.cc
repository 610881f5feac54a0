#include "store/ring/recovery.h"

#include "store/encoded/segment_writer.h"
#include "store/ring/create.h"
#include "store/ring/flush.h"
#include "store/ring/scan.h"
#include "store/ring/stock_meta.h"
#include "store/ring/undo_log.h"
#include "store/ring/write.h"

namespace tdstore::core {
namespace {

IdRange newest_whole_run(Session& session, const Window& window) {
  const Scanner scanner(session);
  std::optional<int64_t> stop;
  for (int64_t end = window.head; end > window.tail; end -= scanner.chunk_rows()) {
    const Chunk chunk = scanner.read({std::max(end - scanner.chunk_rows(), window.tail), end});
    for (int64_t id = end - 1; id >= chunk.ids.start; --id) {
      const bool is_whole = chunk.is_whole[id - chunk.ids.start];
      if (is_whole && !stop) stop = id + 1;
      if (!is_whole && stop) return {id + 1, *stop};
    }
  }
  return stop ? IdRange{window.tail, *stop} : IdRange{window.head, window.head};
}

// A copy takes its files one by one, so it can hold a clean record from before the first write or
// after the last close. Checking every copy would make large ones slow to open, so this looks for
// the signs: a run-time file that shows a writer, or a folder older than the record.
bool was_copied_in_use(const Session& session, const Commit& commit, bool has_hints) {
  if (commit.directory_id == session.directory_id || commit.window.size() == 0) return false;
  if (has_hints &&
      (session.live().in_use.get() != 0 || session.live().sequence.get() != commit.sequence))
    return true;
  const int64_t born_us = session.root.file().status().born_us;
  return born_us != 0 && born_us + os::file_clock_lag_us() < commit.time_us;
}

void rewrite(const os::File& file) {
  std::vector<std::byte> piece(1 << 20);
  const int64_t size = file.status().size;
  for (int64_t offset = 0; offset < size; offset += std::ssize(piece)) {
    file.write(offset, piece.data(), file.read(offset, piece.data(), std::ssize(piece)));
  }
}

}  // namespace

// Recovery:
//  1. Take the window of the commit record. If that is clean, nothing has changed since.
//  2. Count every whole record in the undo log as unfinished, so that reads see flushed bytes.
//  3. Check the rows from the newest down, and keep the first unbroken run. Appends overwrite the
//     oldest rows first, so after a power loss that run has every flushed row not since evicted.
void recover_in_memory(Session& session, Commit& commit) {
  const bool has_hints = session.live_mapping && session.live().is_sound() &&
                         session.live().generation.get() == commit.generation;
  if (commit.dirty == 0 && was_copied_in_use(session, commit, has_hints)) commit.dirty = 1;
  LiveState& own = session.own_state;
  own.reset_to(commit, session.directory_id);
  if (commit.dirty == 0) return;
  own.undo_end.set(end_of_whole_records(session, commit, {0, format::kMaxTensorBytes}));
  const Window& window = commit.window;
  const int64_t last_head = std::max(has_hints ? session.live().head.get() : 0, window.head);
  if (session.options.salvage) {
    extend_ranges(session.recovery.emplace().dropped, {window.head, last_head});
    return;
  }

  IdRange kept = window.ids();
  if (commit.schema_id != 0) {
    // A copy may have taken a column before it grew, but no crash shortens or removes one.
    check_files(session, commit.directory_id == session.directory_id ? window : Window());
    kept = newest_whole_run(session, window);
  }
  if (&session.state() != &own) return;  // a writer has come, and recovered the store itself
  if (kept.size() == 0) own.base.set(kept.start);
  own.tail.set(kept.start);
  own.head.set(kept.stop);
  own.flushed_head.set(kept.stop);
  RowReport& report = session.recovery.emplace(RowReport{.rows = kept.size(), .dropped = {}});
  extend_ranges(report.dropped, {window.tail, kept.start});
  extend_ranges(report.dropped, {kept.stop, last_head});
}

//  4. Write the undo log's bytes back, and sync. Until step 5, a crash only repeats all this.
//  5. Commit the run as clean. The ids of lost rows will be given out again, so the generation
//  changes.
Commit write_recovery(Session& session, Commit commit) {
  const Window window = session.own_state.window(session.capacity);
  roll_back(session, commit, pending_records(session.own_state), window);
  repair_marks(session, window);
  sync_columns(session);
  // A copy's segments may not be on disk yet.
  if (session.is_durable())
    for_each_segment(session,
                     [&](int64_t /*name*/, const os::File& file) { session.sync_rows(file); },
                     {0, window.head});
  write_stock_meta(session, window, session.is_durable());
  commit.window = window;
  commit.generation = new_generation();
  commit.dirty = 0;
  return write_commit(session, commit);
}

void rewrite_after_failed_sync(Session& session) {
  os::before_long_work();
  if (Table* table = session.table()) {
    for (Column* column : table->whole().columns) column->with_file(rewrite);
  }
  for_each_segment(session, [](int64_t /*name*/, const os::File& file) { rewrite(file); });
  session.live().first_unsynced_segment = 0;
  rewrite(session.undo_file);
  session.live().sync_failed.set(0);
}

}  // namespace tdstore::core
