#include "store/lifecycle/recovery.h"

#include "store/lifecycle/create.h"
#include "store/lifecycle/scan.h"
#include "store/rows/stock_meta.h"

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
bool was_copied_in_use(const Home& home, const RunTimeFile::Look& look) {
  const Commit& commit = look.commit;
  if (commit.directory_id == home.directory_id || commit.window.size() == 0) return false;
  if (look.hints && (look.hints->in_use || look.hints->sequence != commit.sequence)) return true;
  const int64_t born_us = home.root.file().status().born_us;
  return born_us != 0 && born_us + os::file_clock_lag_us() < commit.time_us;
}

void rewrite(const os::File& file) {
  std::vector<std::byte> chunk(1 << 20);
  const int64_t size = file.status().size;
  for (int64_t offset = 0; offset < size; offset += std::ssize(chunk)) {
    file.write(offset, chunk.data(), file.read(offset, chunk.data(), std::ssize(chunk)));
  }
}

}  // namespace

// Recovery:
//  1. Take the window of the commit record. If that is clean, nothing has changed since.
//  2. Count every whole record in the undo log as unfinished, so that reads see flushed bytes.
//  3. Check the rows from the newest down, and keep the first unbroken run. Appends overwrite the
//     oldest rows first, so after a power loss that run has every flushed row not since evicted.
std::optional<RowReport> recover_in_memory(Session& session, RunTimeFile::Look& look) {
  const Home& home = session.home();
  Ring& ring = session.ring();
  Commit& commit = look.commit;
  if (commit.dirty == 0 && was_copied_in_use(home, look)) commit.dirty = 1;
  session.start_from(commit);
  if (commit.dirty == 0) return std::nullopt;
  ring.disregard_updates_since(commit);
  const Window& window = commit.window;
  const int64_t last_head = std::max(look.hints ? look.hints->head : 0, window.head);
  RowReport report;
  if (home.options.salvage) {
    extend_ranges(report.dropped, {window.head, last_head});
    return report;
  }

  IdRange kept = window.ids();
  if (commit.schema_id != 0) {
    // A copy may have taken a column before it grew, but no crash shortens or removes one.
    ring.check_files(commit.directory_id == home.directory_id ? window : Window());
    kept = newest_whole_run(session, window);
  }
  if (!ring.run_time_file().keep_only(kept)) return std::nullopt;
  report.rows = kept.size();
  extend_ranges(report.dropped, {window.tail, kept.start});
  extend_ranges(report.dropped, {kept.stop, last_head});
  return report;
}

//  4. Write the undo log's bytes back, let each part repair its files, and sync. Until step 5, a
//     crash only repeats all this.
//  5. Commit the run as clean. The ids of lost rows will be given out again, so the generation
//     changes.
void write_recovery(Session& session, Commit commit) {
  Ring& ring = session.ring();
  const Window window = ring.window();
  ring.write_old_bytes_back(commit);
  session.for_each_part([&](auto& part) { part.repair(window); });
  ring.sync_columns();
  write_stock_meta(ring, window, ring.home().is_durable());
  commit.window = window;
  commit.generation = new_generation();
  commit.dirty = 0;
  session.start_from(ring.commit_file().write(commit));
}

void rewrite_after_failed_sync(Session& session) {
  os::before_long_work();
  session.for_each_part([](auto& part) { part.mend_failed_sync(rewrite); });
  session.ring().mend_failed_sync(rewrite);
}

}  // namespace tdstore::core
