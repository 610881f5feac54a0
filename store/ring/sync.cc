// The ring's share of a flush: checksumming new rows, and syncing the columns.

#include "format/checksum.h"
#include "store/memory/buffer_pool.h"
#include "store/os/racy_reads.h"
#include "store/ring/reading.h"

namespace tdstore::core {
namespace {

void for_each_file(Table* table, const std::function<void(const os::File&)>& use,
                   bool are_scratch = false) {
  if (table == nullptr) return;
  for (Column* column : table->whole().columns) {
    if (column->is_scratch() == are_scratch) column->with_file(use);
  }
}

}  // namespace

void Ring::write_checksums(const WholeTable& table, const Reading& reading, int64_t first) {
  // A chunk is small enough for its rows and checksums to stay in cache.
  constexpr int64_t kChunkBytes = int64_t{1} << 20;
  const Window& window = reading.window();
  const int64_t chunk_rows = std::max<int64_t>(
      kChunkBytes / (table.row_bytes + table.links->row_bytes() + table.checksums->row_bytes()), 1);
  const Bytes chunk = allocate_bytes(chunk_rows * table.checksums->row_bytes());
  auto* checksums = reinterpret_cast<format::RowChecksum*>(chunk.get());
  for (int64_t id = first; (id = std::max(id, reading.oldest_whole())) < window.head;) {
    const int64_t count = std::min(window.run_from(id, window.head), chunk_rows);
    const int64_t slot = window.slot(id);
    for (size_t leaf = 0; leaf < table.checked.size(); ++leaf) {
      Column& column = *table.checked[leaf];
      const os::RacyReads racy;
      const int64_t width = column.is_scratch() ? 0 : column.row_bytes();
      format::checksum_rows(column.data(slot + count) + slot * width, width, id, count,
                            checksums + leaf, table.checked.size());
    }
    table.checksums->write(slot, chunk.get(), count);
    os::step("flush: after some checksums");
    id += count;
  }
}

// Appends go on meanwhile. A row that one of them overwrites may be hashed while it is torn, so the
// result leaves it out.
Window Ring::make_rows_durable(const Commit& commit) {
  os::before_long_work();
  check_no_sync_failed();
  const Reading reading(*this);
  if (table() == nullptr) return reading.window();
  if (home_.is_durable()) for_each_file(table(), &os::File::start_sync);
  write_checksums(table()->whole(), reading, commit.window.head);
  const Window durable = reading.whole_window();
  sync_columns();
  return durable;
}

// Writes through a mapping often leave a file's modification time alone, and backup tools would
// then take a changed column for an unchanged one. Moving that time makes the next sync slower, so
// a flush moves it only if it is in an earlier second, which is as fine as rsync looks.
void Ring::sync_columns() {
  constexpr int64_t kSecondUs = 1'000'000;
  for_each_file(table(), [&](const os::File& file) {
    sync(file);
    const os::Status status = file.status();
    if (status.modified_us / kSecondUs < os::wall_clock_us() / kSecondUs) file.touch();
    if (status.is_deleted && !warn_if_gone())
      home_.warn(
          fmt::format("{} has been deleted or replaced while the store was open, so that key's "
                      "rows will be lost; snapshot() can save them while this handle is open",
                      quote(file.path())));
  });
}

void Ring::sync_scratch_columns() {
  const auto sync_and_touch = [&](const os::File& file) {
    sync(file);
    file.touch();
  };
  for_each_file(table(), sync_and_touch, true);
}

void Ring::touch_columns() { for_each_file(table(), &os::File::touch); }

void Ring::check_no_sync_failed() {
  if (!has_failed_sync()) return;
  throw IoError(EIO, fmt::format("an earlier sync of {} failed, so its newest rows may not be on "
                                 "disk; close every handle and open it again to write them anew",
                                 home_.name()));
}

template <class FileOrFolder>
void Ring::sync(const FileOrFolder& holder) {
  if (!home_.is_durable()) return;
  check_no_sync_failed();
  try {
    holder.sync();
  } catch (const IoError&) {
    live().sync_failed.set(1);
    throw;
  }
}
template void Ring::sync(const os::File&);
template void Ring::sync(const os::Directory&);

void Ring::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  for (const bool are_scratch : {false, true}) for_each_file(table(), rewrite, are_scratch);
  rewrite(undo_log_.file());
  live().sync_failed.set(0);
}

}  // namespace tdstore::core
