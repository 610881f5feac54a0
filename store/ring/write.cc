#include "store/ring/write.h"

#include <algorithm>
#include <cstring>

#include "format/checksum.h"
#include "format/undo_record.h"
#include "store/encoded/packer.h"
#include "store/encoded/segment_writer.h"
#include "store/episodes/linking.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/gather.h"
#include "store/ring/flush.h"
#include "store/ring/pin.h"
#include "store/ring/read.h"
#include "store/ring/wait.h"
#include "store/schema/view_registry.h"
#include "store/session/reserve.h"

namespace tdstore::core {
namespace {

// An update flushes first if the log is longer than this, which empties it.
constexpr int64_t kLongestUndoLogBytes = int64_t{64} << 20;

// Steps 2 and 3 of an update.
void save_old_bytes(Session& session, const FlushLock& lock, const Window& window,
                    const format::UndoIndex& index, std::span<Column* const> columns) {
  LiveState& live = session.live();
  const int64_t bytes = index.record_bytes();
  const Bytes record = allocate_bytes(bytes);
  std::vector<GatherColumn> copies;
  std::byte* out = record.get() + index.index_bytes();
  for (Column* column : columns) {
    copies.push_back({column->data(window.extent()), out, column->row_bytes()});
    out += column->row_bytes() * std::ssize(index.ids);
  }
  std::vector<int64_t> slots;
  slots.reserve(index.ids.size());
  for (const int64_t id : index.ids) slots.push_back(window.slot(id));
  gather(copies, slots);
  const int64_t offset = live.undo_end.get() - live.undo_origin.get();
  format::seal_undo_record({record.get(), static_cast<size_t>(bytes)}, index, lock.commit(),
                           offset);
  if (const int64_t lacking = offset + bytes - session.undo_file.status().size; lacking > 0)
    require_space(session, static_cast<double>(lacking));
  session.undo_file.write(offset, record.get(), bytes);
  if (index.ids.front() < lock.commit().window.head) session.sync_rows(session.undo_file);
  os::step("update: before the record shows");
  live.undo_end.set_before_writing(live.undo_end.get() + bytes);
}

// Step 4 of an update. It cannot fail, since the columns are mapped and have their blocks.
void overwrite(const WholeTable& table, const Window& window, const Rows& rows,
               std::span<const int64_t> ids, int64_t flushed_head) {
  auto* checksums = reinterpret_cast<format::RowChecksum*>(table.checksums->data(window.extent()));
  const auto is_written = [&](size_t leaf) {
    return rows.columns[leaf] != nullptr && table.leaves[leaf].column->row_bytes() > 0;
  };
  // Each key has a checksum of its own, so a half-updated row would verify if the undo log were
  // lost. Spoiling the one that is written last prevents that.
  size_t end = table.leaves.size();
  while (end > 0 && !is_written(end - 1)) --end;
  for (int64_t i = 0; i < rows.count && end > 0; ++i) {
    if (ids[i] >= window.tail && ids[i] < flushed_head)
      ++checksums[window.slot(ids[i]) * table.checked.size() + end - 1];
  }
  std::atomic_thread_fence(std::memory_order_release);
  for (size_t leaf = 0; leaf < end; ++leaf) {
    if (!is_written(leaf)) continue;
    const int64_t width = table.leaves[leaf].column->row_bytes();
    std::byte* column = table.leaves[leaf].column->data(window.extent());
    for (int64_t i = 0; i < rows.count; ++i) {
      if (ids[i] < window.tail) continue;
      const int64_t slot = window.slot(ids[i]);
      std::memcpy(column + slot * width, rows.columns[leaf] + i * width, width);
      if (ids[i] < flushed_head)
        format::checksum_rows(column + slot * width, width, ids[i], 1,
                              checksums + slot * table.checked.size() + leaf, 0);
    }
    os::step("update: after a column");
  }
}

// The source may be a view of the very slots that are about to change, as in store[1:] = view(0,
// -1).
Rows detached(const Rows& rows, const WholeTable& table) {
  Rows copy{.count = rows.count, .columns = rows.columns, .sizes = rows.sizes};
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (rows.columns[leaf] == nullptr || table.leaves[leaf].coding != nullptr) continue;
    const int64_t bytes = rows.count * table.leaves[leaf].column->row_bytes();
    if (bytes >= os::kLongWorkBytes) os::before_long_work();
    std::byte* out = copy.casts.emplace_back(allocate_bytes(bytes)).get();
    std::memcpy(out, rows.columns[leaf], bytes);
    copy.columns[leaf] = out;
  }
  return copy;
}

bool has_view(const Rows& rows) {
  return is_any_in_view({rows.columns.data(), rows.columns.size()});
}

}  // namespace

Held begin_write(Session& session, const std::function<bool(IdRange pinned)>& touches) {
  session.check_writable();
  if (!session.files_checked.load(std::memory_order_relaxed)) {
    // Before anything changes: reserving space would pad a short file with zeros.
    check_files(session, session.window());
    session.files_checked = true;
  }
  LiveState& live = session.live();
  for (;;) {
    Held held = lock_writers(session, session.options.lock_timeout);
    if (live.dirty.get() == 0) FlushLock(session).mark_dirty();
    const IdRange pinned = pinned_ids(live);
    if (pinned.size() <= 0 || !touches || !touches(pinned)) return held;
    wait_for_pin(session, std::move(held));
  }
}

void check_fits(const Session& session, int64_t count) {
  if (count > session.capacity)
    fail<ArgumentError>(
        "a batch of {} rows does not fit in {}, whose capacity is {}; write it in pieces", count,
        quote(session.path.native()), session.capacity);
}

void check_files(Session& session, const Window& window) {
  if (session.table() == nullptr) return;
  for (Column* column : session.table()->whole().columns) column->data(window.extent());
}

// Append:
//  1. Take the write mutex, reserve disk space, and write the pieces of encoded keys.
//  2. Advance `tail` past the rows that will be overwritten. A reader that copied one of them sees
//     this when it checks afterwards.
//  3. Copy the rows, and write their marks. Record or void a claim on their ids.
//  4. Advance `head`. A writer that dies before this leaves the batch absent.
IdRange append(Session& session, const Rows& given, const Marks& marks) {
  const WholeTable& table = session.table_or_fail().whole();
  const int64_t capacity = session.capacity;
  const int64_t count = given.count;
  check_fits(session, count);
  if (count == 0) return {session.window().head, session.window().head};
  if (static_cast<double>(count) * static_cast<double>(table.row_bytes) >= os::kLongWorkBytes)
    os::before_long_work();
  // Not optionals, which GCC fills with zeros: that took a tenth of the time to add a row.
  const auto copy = has_view(given) ? std::make_unique<Rows>(detached(given, table)) : nullptr;
  const Rows* rows = copy ? copy.get() : &given;
  const auto packer = table.has_encoded ? std::make_unique<Packer>(session, table, *rows) : nullptr;

  LiveState& live = session.live();
  const int64_t room = capacity - count;
  Held held = begin_write(
      session, [&live, room](IdRange pinned) { return live.head.get() - room > pinned.start; });
  const Window window = live.window(capacity);
  const int64_t head = window.head + count;
  if (head > format::kMaxRows)
    fail<ArgumentError>("{} has used up its 2^55 row ids", quote(session.path.native()));
  reserve(session, table, std::min(head - window.base, capacity));
  if (marks.links == nullptr && !session.streams.writer) claim_writer_number(session);
  const auto packed = packer ? std::make_unique<Rows>(packer->write(window.head)) : nullptr;
  if (packed) rows = packed.get();
  if (marks.placement.kind == Placement::Kind::episode) live.has_explicit_episodes.set(1);

  if (head - capacity > window.tail) live.tail.set_before_writing(head - capacity);
  os::step("append: before the rows");
  const int64_t slot = window.slot(window.head);
  const std::byte* const* column = rows->columns.data();
  for (const Selection::Leaf& leaf : table.leaves) {
    leaf.column->write_round(slot, *column++, count);
    os::step("append: after a column");
  }
  write_marks(session, table, {capacity, window.base, std::max(window.tail, head - capacity), head},
              window.head, {rows->columns.data(), rows->columns.size()}, marks);
  if (session.has_claim.load(std::memory_order_relaxed)) {
    session.has_claim.store(false, std::memory_order_relaxed);
    live.claim_start.set(window.head);
    live.claim_stop.set(head);
  } else if (live.claim_start.get() == window.head) {
    live.claim_stop.set(0);  // the claimed append died, and this one takes its ids
  }
  os::step("append: after the marks");
  live.head.set(head);
  os::step("append: before unlocking");
  if (packer) {
    packer->remember();
    free_segments(session, window.head);
  }
  held.reset();
  wake_waiters(session);
  return {window.head, head};
}

// Update:
//  1. Take the write mutex and the flush mutex.
//  2. Append the rows' old bytes to the undo log. If any row is flushed, include the old checksums
//     and sync the log, since a power loss must not cost a flushed row.
//  3. Advance `undo_end`. From here a reader lays the old bytes over whatever it copied.
//  4. Write the new bytes, and new checksums for flushed rows.
//  5. Advance `undo_done` to match. If the writer dies before this, readers go on taking the old
//     bytes until the next lock holder writes them back.
std::vector<bool> update(Session& session, const Rows& given,
                         const std::function<std::vector<int64_t>(const Window&)>& choose) {
  const WholeTable& table = session.table_or_fail().whole();
  for (size_t leaf = 0; table.has_encoded && leaf < table.leaves.size(); ++leaf) {
    if (given.columns[leaf] == nullptr || table.leaves[leaf].coding == nullptr) continue;
    fail<UnsupportedError>("{} is encoded, so it cannot be updated; leave it out of the update",
                           quote_key(key_of(*table.schema, table.leaves[leaf].entry)));
  }
  std::optional<Rows> copy;
  const Rows& rows = has_view(given) ? copy.emplace(detached(given, table)) : given;
  const Held held = begin_write(
      session, [&](IdRange pinned) { return is_any_pinned(choose(session.window()), pinned); });
  FlushLock lock(session);
  LiveState& live = session.live();
  const Window window = session.window();
  const std::vector<int64_t> ids = choose(window);
  if (std::ssize(ids) != rows.count)
    fail<SchemaError>("the update has {} rows for {} places", rows.count, ids.size());
  std::vector<bool> is_live;
  format::UndoIndex index;
  for (const int64_t id : ids) {
    check_id_given_out(window, id);
    is_live.push_back(id >= window.tail);
    if (id >= window.tail) index.ids.push_back(id);
  }
  if (index.ids.empty()) return is_live;
  std::ranges::sort(index.ids);
  index.ids.erase(std::ranges::unique(index.ids).begin(), index.ids.end());
  reserve(session, table, window.extent());
  if (live.undo_end.get() - live.undo_origin.get() > kLongestUndoLogBytes) flush(session, lock);

  std::vector<Column*> columns;
  const auto save = [&](int32_t entry, Column* column) {
    index.columns.push_back({entry, column->row_bytes()});
    columns.push_back(column);
  };
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (rows.columns[leaf] != nullptr) save(table.leaves[leaf].entry, table.leaves[leaf].column);
  }
  const int64_t flushed_head = lock.commit().window.head;
  table.checksums->data(window.extent());
  if (index.ids.front() < flushed_head) save(0, table.checksums);
  save_old_bytes(session, lock, window, index, columns);
  overwrite(table, window, rows, ids, flushed_head);
  live.undo_done.set(live.undo_end.get());
  os::step("update: before unlocking");
  return is_live;
}

// The next row goes to slot 0, so that stock readers find no dead slots before it. Each store below
// leaves a valid, empty window.
void clear(Session& session, int64_t next_id) {
  const Held held = begin_write(session, [](IdRange /*pinned*/) { return true; });
  FlushLock lock(session);
  LiveState& live = session.live();
  const int64_t head = std::max(live.head.get(), next_id);
  live.tail.set_before_writing(head);
  os::step("clear: before the base");
  live.base.set(head);
  live.head.set(head);
  live.largest_priority.set(std::bit_cast<uint32_t>(Commit().largest_priority));
  flush(session, lock);
  if (session.table() != nullptr && session.table()->whole().has_encoded)
    free_segments(session, head);
}

}  // namespace tdstore::core
