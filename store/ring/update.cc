// The protocol of an update.

#include <algorithm>
#include <cstring>

#include "format/checksum.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/gather.h"
#include "store/ring/reading.h"

namespace tdstore::core {
namespace {

// Step 5 of an update. It cannot fail, since the columns are mapped and have their blocks.
void overwrite(const WholeTable& table, const Window& window, const Rows& rows,
               std::span<const int64_t> ids, int64_t flushed_head) {
  auto* checksums = reinterpret_cast<format::RowChecksum*>(table.checksums->data(window.extent()));
  const auto is_written = [&](size_t leaf) {
    return rows.columns[leaf] != nullptr && table.leaves[leaf].column->row_bytes() > 0;
  };
  // Each key has a checksum of its own, so a half-updated row would verify if the undo log were
  // lost. Spoiling the one that is written last prevents that.
  size_t end = table.leaves.size();
  while (end > 0 && (!is_written(end - 1) || table.leaves[end - 1].column->is_scratch())) --end;
  for (int64_t i = 0; i < rows.count && end > 0; ++i) {
    if (ids[i] >= window.tail && ids[i] < flushed_head)
      ++checksums[window.slot(ids[i]) * table.checked.size() + end - 1];
  }
  std::atomic_thread_fence(std::memory_order_release);
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (!is_written(leaf)) continue;
    const int64_t checked_below = table.leaves[leaf].column->is_scratch() ? 0 : flushed_head;
    const int64_t width = table.leaves[leaf].column->row_bytes();
    std::byte* column = table.leaves[leaf].column->data(window.extent());
    for (int64_t i = 0; i < rows.count; ++i) {
      if (ids[i] < window.tail) continue;
      const int64_t slot = window.slot(ids[i]);
      std::memcpy(column + slot * width, rows.columns[leaf] + i * width, width);
      if (ids[i] < checked_below)
        format::checksum_rows(column + slot * width, width, ids[i], 1,
                              checksums + slot * table.checked.size() + leaf, 0);
    }
    os::step("update: after a column");
  }
}

// Takes the `count` oldest rows out of a record whose columns are filled in.
void drop_oldest(format::UndoIndex& index, int64_t count, std::byte* record) {
  const std::byte* from = record + index.index_bytes();
  index.ids.erase(index.ids.begin(), index.ids.begin() + count);
  std::byte* to = record + index.index_bytes();
  for (const format::UndoColumn& column : index.columns) {
    const int64_t bytes = column.row_bytes * std::ssize(index.ids);
    from += column.row_bytes * count;
    std::memmove(std::exchange(to, to + bytes), std::exchange(from, from + bytes), bytes);
  }
}

}  // namespace

// Steps 2 and 3 of an update. Returns the record's size, which is zero if no row is live.
int64_t Ring::save_old_bytes(const Commit& commit, const WholeTable& table, const Rows& rows,
                             std::span<const int64_t> ids) {
  const Reading reading(*this);
  const Window& window = reading.window();
  format::UndoIndex index;
  std::ranges::copy_if(ids, std::back_inserter(index.ids),
                       [&](int64_t id) { return id >= window.tail; });
  if (index.ids.empty()) return 0;
  std::ranges::sort(index.ids);
  index.ids.erase(std::ranges::unique(index.ids).begin(), index.ids.end());

  std::vector<GatherColumn> copies;
  const auto save = [&](int32_t entry, Column* column) {
    index.columns.push_back({entry, column->row_bytes()});
    copies.push_back({column->data(window.extent()), nullptr, column->row_bytes()});
  };
  bool must_last = false;
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (rows.columns[leaf] == nullptr) continue;
    save(table.leaves[leaf].entry, table.leaves[leaf].column);
    must_last |= !table.leaves[leaf].column->is_scratch();
  }
  if (must_last && index.ids.front() < commit.window.head) save(0, table.checksums);
  const Bytes record = allocate_bytes(index.record_bytes());
  std::byte* out = record.get() + index.index_bytes();
  for (GatherColumn& copy : copies)
    copy.out = std::exchange(out, out + copy.row_bytes * std::ssize(index.ids));
  std::vector<int64_t> slots(index.ids.size());
  std::ranges::transform(index.ids, slots.begin(), format::LiveSlots(window));
  os::step("update: before the old bytes");
  gather(copies, slots);

  // Readers trust the log, so a row that an append tore during the copy must stay out of it.
  const int64_t torn =
      std::ranges::lower_bound(index.ids, reading.oldest_whole()) - index.ids.begin();
  if (torn == std::ssize(index.ids)) return 0;
  if (torn > 0) drop_oldest(index, torn, record.get());
  ++live().undo_records;
  const int64_t bytes = index.record_bytes();
  if (must_last) live().undo_needed_to.set(live().undo_end.get() + bytes);
  undo_log_.write(undo_log_bytes(), {record.get(), static_cast<size_t>(bytes)}, index, commit);
  if (must_last && index.ids.front() < commit.window.head) sync(undo_log_.file());
  return bytes;
}

// Update, under the edit and flush mutexes. Appends wait only for steps 1 and 4, and for steps 5
// and 6 if the update is small or they would evict one of its rows.
//  1. Take the write mutex, choose the ids, reserve disk space, and let go of it again.
//  2. Copy the rows' old bytes, as a reader would. If any row is flushed, copy the checksums too.
//  3. Write them to the undo log. If any row is flushed, sync the log, because a power loss
//     must not cost a flushed row. Scratch keys alone need neither checksums nor the sync.
//  4. Take the write mutex. If a flush or another update got in first, start again. Otherwise put
//     the ids in the row log, and advance `undo_end`. From then on a reader lays the old bytes over
//     whatever it copied.
//  5. Write the new bytes to the rows that are still live, with new checksums for flushed rows.
//  6. Advance `undo_done` to match. If the updater dies before this, readers go on taking the old
//     bytes until the next writer writes them back. Then mark the row log done.
std::vector<bool> Ring::update(Edit& edit, const WholeTable& table, const Rows& rows,
                               const ChooseIds& choose) {
  LiveState& shared = live();
  const auto place_in_log = [&] { return std::pair(shared.sequence.get(), shared.undo_records); };
  for (;;) {
    std::vector<int64_t> ids;
    {
      const Held writers = edit.lock_writers(
          [&](IdRange pinned) { return touches_any_of(choose(window()))(pinned); });
      const Window now = window();
      ids = choose(now);
      if (std::ssize(ids) != rows.count)
        fail<SchemaError>("the update has {} rows for {} places", rows.count, ids.size());
      for (const int64_t id : ids) check_id_given_out(now, id);
      reserve(table, now.extent());
    }
    std::vector<bool> is_live(ids.size());
    const int64_t bytes = save_old_bytes(edit.flush_lock().commit(), table, rows, ids);
    if (bytes == 0) return is_live;
    const auto saved_at = place_in_log();
    os::step("update: before the record shows");

    Held writers = edit.lock_writers(touches_any_of(ids));
    if (place_in_log() != saved_at) continue;
    const Window now = window();
    int64_t oldest = now.head;
    for (size_t i = 0; i < ids.size(); ++i) {
      is_live[i] = ids[i] >= now.tail;
      if (is_live[i]) oldest = std::min(oldest, ids[i]);
    }
    check_files(now);  // appends may have outgrown this handle's mappings
    row_log_.begin(shared.row_log, ids, now);
    os::step("update: after the row log");
    shared.undo_oldest_id.set(oldest);
    shared.undo_end.set_before_writing(shared.undo_end.get() + bytes);
    if (bytes >= os::kLongWorkBytes) writers.reset();
    overwrite(table, now, rows, ids, edit.flush_lock().commit().window.head);
    shared.undo_done.set(shared.undo_end.get());
    os::step("update: before the row log is done");
    // If the mutex is busy, followers look at these rows again until the next change is done.
    if (!writers) writers = try_lock_writers();
    if (writers) ChangeLog::finish(shared.row_log);
    os::step("update: before unlocking");
    return is_live;
  }
}

}  // namespace tdstore::core
