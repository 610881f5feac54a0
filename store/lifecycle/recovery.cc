#include "store/lifecycle/recovery.h"

#include "store/lifecycle/create.h"
#include "store/lifecycle/scan.h"
#include "store/rows/stock_meta.h"

namespace tdstore::core {
namespace {

// Going down from the newest of `ids`, the first row that is whole or, without `is_whole`, not.
// Gives the id after that row, or the start of `ids` if there is none.
int64_t after_newest(const Scanner& scanner, IdRange ids, bool is_whole) {
  for (int64_t end = ids.stop; end > ids.start; end -= scanner.chunk_rows()) {
    const Chunk chunk = scanner.read({std::max(end - scanner.chunk_rows(), ids.start), end});
    for (int64_t id = end - 1; id >= chunk.ids.start; --id) {
      if (chunk.is_whole[id - chunk.ids.start] == is_whole) return id + 1;
    }
  }
  return ids.start;
}

// Appends overwrite a ring's oldest rows first. So after a power loss, the newest unbroken run of
// whole rows has every flushed row that was not since evicted.
//
// A store that grows never overwrites a committed row, except through the undo log. A bad row in it
// is damage, and says nothing of the older rows. In its own folder they all stay, as they would if
// it had been closed. In a copy, any row may be half of an update, so all of them are checked.
IdRange rows_to_keep(Session& session, const Commit& commit) {
  const Home& home = session.home();
  const Window& window = commit.window;
  const bool is_copy = commit.directory_id != home.directory_id;
  const bool grows = !session.ring().capacity();
  // A copy may have taken a column before it grew, but no crash shortens or removes one.
  session.ring().check_files(is_copy ? Window() : window);
  if (!is_copy) session.check_feature_files();
  IdRange left = window.ids();
  session.for_each_part(
      [&](auto& part) { left.start = std::max(left.start, part.oldest_not_overwritten(window)); });
  const Scanner scanner(session, Scanner::Pieces::check_own);
  const int64_t stop = after_newest(scanner, left, true);
  if (stop == left.start) return {window.head, window.head};
  if (grows && !is_copy) return {left.start, stop};
  const int64_t start = after_newest(scanner, {left.start, stop}, false);
  if (grows && home.options.writable &&
      after_newest(scanner, {left.start, start}, true) > left.start) {
    fail<CorruptError>(
        "row {} of {} is damaged, or was being updated as the store was copied, and opening it for "
        "writing would drop the whole rows before that one; `tdstore recover` saves all the whole "
        "rows to a new store",
        start - 1, home.name());
  }
  return {start, stop};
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
//  3. Check the rows, and choose those to keep. Check their fills, and void those that are torn.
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

  const IdRange kept = commit.schema_id == 0 ? window.ids() : rows_to_keep(session, commit);
  if (!ring.run_time_file().keep_only(kept)) return std::nullopt;
  report.lost_fills = session.late_keys().find_torn_fills(ring.window());
  report.rows = kept.size();
  extend_ranges(report.dropped, {window.tail, kept.start});
  extend_ranges(report.dropped, {kept.stop, last_head});
  return report;
}

//  4. Write the undo log's bytes back, and erase the scratch keys. Take back each acknowledgement
//     that may have outlived a fill, since the next stage would wait for that fill for good. Only
//     then let each part repair its files, and sync. Until step 5, a crash only repeats all this.
//  5. The ids of lost rows will be given out again, so the generation changes, and stamps of those
//     ids must go. Step 3 has used such stamps, so commit the run first, still dirty. Then erase.
//  6. Commit the run as clean.
void write_recovery(Session& session, Commit commit) {
  Ring& ring = session.ring();
  const Window window = ring.window();
  ring.write_old_bytes_back(commit);
  ring.erase_scratch_columns();
  ring.sync_scratch_columns();
  // A copy may have taken the acknowledgements later than the fills that came before them.
  const bool is_copy = commit.directory_id != ring.home().directory_id;
  const LateKeys::Needs fills = session.late_keys().all_tables(window);
  session.consumers().restart(window, [&](int64_t id) {
    return is_copy ? !fills.are_met(id) : session.late_keys().has_torn_fill(id);
  });
  session.for_each_part([&](auto& part) { part.repair(window); });
  ring.sync_columns();
  write_stock_meta(ring, window, ring.home().is_durable());
  commit.window = window;
  commit.generation = new_generation();
  bool has_lost_rows = false;
  session.for_each_part([&](auto& part) { has_lost_rows |= part.has_lost_rows(window); });
  if (has_lost_rows) {
    commit = ring.commit_file().write(commit);
    session.for_each_part([&](auto& part) { part.erase_lost_rows(window); });
  }
  commit.dirty = 0;
  session.start_from(ring.commit_file().write(commit));
}

void rewrite_after_failed_sync(Session& session) {
  os::before_long_work();
  session.for_each_part([](auto& part) { part.mend_failed_sync(rewrite); });
  session.ring().mend_failed_sync(rewrite);
}

}  // namespace tdstore::core
