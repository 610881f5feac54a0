#include "store/ring/read.h"

#include <algorithm>
#include <numeric>

#include "store/encoded/reshuffle.h"
#include "store/encoded/unpack.h"
#include "store/memory/buffer_pool.h"
#include "store/ring/undo_log.h"

namespace tdstore::core {
namespace {

// How long a reader waits for an append to put back the rows that it has taken out of the window.
// The writer may be stopped or dead, so the reader then goes on without them.
constexpr Seconds kLongestAppend{0.5};
// Between busy writers the window is whole for only an instant, which sleeping would miss.
constexpr Seconds kSpin{0.002};

[[noreturn]] void fail_unknown_id(const Window& window, int64_t id) {
  fail<OutOfRangeError>("no row has had the id {}; the live ids are {} to {}", id, window.tail,
                        window.head - 1);
}

int64_t rows_needed(std::span<const int64_t> positions) {
  int64_t rows = 0;
  for (const int64_t position : positions) {
    const int64_t within = std::clamp(position, -format::kMaxRows, format::kMaxRows);
    rows = std::max(rows, within < 0 ? -within : within + 1);
  }
  return rows;
}

// In a full ring the oldest rows are the next to go, and may not outlast one plain copy. So later
// attempts copy oldest first and check each row at once, which keeps ahead of the writer.
bool copy_oldest_first(Reading& reading, const Selection& selection,
                       std::span<const int64_t> positions, std::vector<int64_t>& ids, Batch& out) {
  std::vector<size_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(ids)) std::ranges::sort(order, {}, [&](size_t i) { return ids[i]; });
  const int64_t needed = rows_needed(positions);
  reading.refresh(needed);
  if (reading.window().size() < needed) return false;
  std::map<int64_t, Batch> decoded;
  for (const size_t i : order) {
    ids[i] = id_at(reading.window(), positions[i]);
    const auto index = static_cast<int64_t>(i);
    if (selection.has_encoded) {
      reading.copy(selection, {&ids[i], 1}, decoded[index] = allocate_batch(selection, 1));
      if (ids[i] < reading.state().tail_after_reading()) return false;
    } else if (!reading.copy_row(selection, ids[i], index, out)) {
      return false;
    }
  }
  replace_rows(out, decoded);
  return true;
}

// `choose` gives the positions to read, and may refresh the reading to find them.
template <class Choose>
Batch read_positions(Session& session, const Selection& selection, const Choose& choose) {
  const os::Deadline deadline(session.options.lock_timeout);
  std::vector<int64_t> ids;
  for (bool is_first = true;; is_first = false) {
    Reading reading(session);
    const std::span<const int64_t> positions = choose(reading);
    Batch batch = allocate_batch(selection, std::ssize(positions));
    ids.resize(positions.size());
    std::ranges::transform(positions, ids.begin(),
                           [&](int64_t position) { return id_at(reading.window(), position); });
    if (ids.empty()) return batch;
    bool is_whole = false;
    if (is_first) {
      reading.copy(selection, ids, batch);
      is_whole = std::ranges::min(ids) >= reading.state().tail_after_reading();
    } else {
      is_whole = copy_oldest_first(reading, selection, positions, ids, batch);
    }
    if (is_whole && reading.finish(selection, ids, batch)) return batch;
    retry_or_fail(session, deadline);
  }
}

}  // namespace

Reading::Reading(Session& session, const Reading* as_of)
    : session_(session),
      state_(as_of != nullptr ? as_of->state_ : session.state()),
      flushed_head_(as_of != nullptr ? as_of->flushed_head_ : state_.flushed_head.get()),
      undo_position_(as_of != nullptr ? as_of->undo_position_ : state_.undo_done.get()),
      window_(state_.window(session.capacity)) {}

void Reading::refresh(int64_t rows) {
  const auto is_short = [&] {
    window_ = state_.window(session_.capacity);
    return window_.size() < rows && rows <= std::min(window_.head - window_.base, window_.capacity);
  };
  if (!is_short() || state_.dirty.get() == 0) return;
  for (const os::Deadline deadline(kLongestAppend); is_short();) {
    if (deadline.elapsed() > kSpin && !deadline.pause()) return;
  }
}

boost::container::small_vector<GatherColumn, 16> Reading::columns_of(const Selection& selection,
                                                                     Batch& out) const {
  boost::container::small_vector<GatherColumn, 16> columns;
  const int64_t extent = window_.extent();
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding != nullptr) continue;
    columns.push_back(
        {leaf.column->data(extent), out.columns[leaf.position].get(), leaf.column->row_bytes()});
  }
  return columns;
}

void Reading::copy(const Selection& selection, std::span<const int64_t> ids, Batch& out) const {
  boost::container::small_vector<int64_t, 512> slots(ids.size(), boost::container::default_init);
  std::ranges::transform(ids, slots.begin(), format::LiveSlots(window_));
  const auto columns = columns_of(selection, out);
  os::step("read: before copying");
  const bool was_cold =
      gather_paged(session_.paging, {columns.data(), columns.size()}, {slots.data(), slots.size()});
  // Loading drops clean pages, which after a failed sync may be the only copy of their rows.
  if (was_cold && state_.sync_failed.get() == 0) {
    std::vector<Column*> cold(selection.leaves.size());
    std::ranges::transform(selection.leaves, cold.begin(), &Selection::Leaf::column);
    Column::note_cold_reads(cold, std::ssize(ids));
  }
  if (selection.has_encoded)
    copy_encoded(session_, state_, window_, selection, ids, {slots.data(), slots.size()}, out);
}

bool Reading::copy_row(const Selection& selection, int64_t id, int64_t index, Batch& out) const {
  const auto columns = columns_of(selection, out);
  os::step("read: before copying a row");
  gather_row({columns.data(), columns.size()}, window_.slot(id), index);
  return id >= state_.tail_after_reading();
}

bool Reading::finish(const Selection& selection, std::span<const int64_t> ids, Batch& out) const {
  boost::container::small_vector<CopiedColumn, 16> columns;
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding == nullptr)
      columns.push_back({leaf.entry, leaf.column->row_bytes(), out.columns[leaf.position].get()});
  }
  return restore_copies(session_, state_, undo_position_, ids, {columns.data(), columns.size()});
}

Batch allocate_batch(const Selection& selection, int64_t rows, const Allocator& allocator) {
  Batch batch{selection.schema, rows, std::vector<Bytes>(selection.schema->size())};
  allocate_columns(selection, batch, allocator);
  return batch;
}

void allocate_columns(const Selection& selection, Batch& batch, const Allocator& allocator) {
  check_fits_memory(static_cast<double>(batch.rows), selection.row_bytes);
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding == nullptr || leaf.coding->rank == 0) {
      batch.columns[leaf.position] = allocate_with(allocator, batch.rows * leaf.dense_bytes());
    } else if (batch.rows == 0) {
      batch.sizes.resize(batch.columns.size());
      batch.columns[leaf.position] = batch.sizes[leaf.position] = allocate_bytes(0);
    }
  }
}

void check_id_given_out(const Window& window, int64_t id) {
  if (id >= window.head || id < kNoRow) fail_unknown_id(window, id);
}

void check_ids_live(const Session& session, const Window& window, int64_t oldest, int64_t newest) {
  if (oldest < 0 || newest >= window.head) fail_unknown_id(window, oldest < 0 ? oldest : newest);
  if (oldest < window.tail)
    fail<EvictedError>("row {} has been evicted from {}, whose oldest row is now {}", oldest,
                       quote(session.path.native()), window.tail);
}

void retry_or_fail(const Session& session, const os::Deadline& deadline) {
  // A few lost races are normal whatever the timeout.
  if (deadline.elapsed() < kLongestAppend) return;
  os::check_interrupt();
  if (!deadline.passed()) return;
  fail<BusyError>(
      "writers change the rows of {} faster than they can be copied; read fewer at once, or inside "
      "lock()",
      quote(session.path.native()));
}

Stride resolve(const Slice& slice, int64_t size) {
  if (slice.step == 0) fail<ArgumentError>("a slice's step cannot be zero");
  const bool is_forward = slice.step > 0;
  const int64_t lowest = is_forward ? 0 : -1;
  const int64_t highest = is_forward ? size : size - 1;
  const auto bound = [&](std::optional<int64_t> end, int64_t otherwise) {
    return end ? std::clamp(*end < 0 ? *end + size : *end, lowest, highest) : otherwise;
  };
  const int64_t start = bound(slice.start, is_forward ? lowest : highest);
  const int64_t stop = bound(slice.stop, is_forward ? highest : lowest);
  const int64_t step = std::clamp(slice.step, -format::kMaxRows, format::kMaxRows);
  const int64_t distance = is_forward ? stop - start : start - stop;
  return {start, distance > 0 ? (distance - 1) / std::abs(step) + 1 : 0, step};
}

int64_t id_at(const Window& window, int64_t position) {
  if (position < -window.size() || position >= window.size())
    fail<OutOfRangeError>("position {} is out of range for {} rows", position, window.size());
  return position + (position < 0 ? window.head : window.tail);
}

Batch take(Session& session, std::span<const int64_t> positions, const Keys& keys) {
  return read_positions(session, *session.table_or_fail().select(keys), [&](Reading& reading) {
    reading.refresh(rows_needed(positions));
    return positions;
  });
}

Batch slice(Session& session, const Slice& positions, const Keys& keys) {
  std::vector<int64_t> chosen;
  return read_positions(session, *session.table_or_fail().select(keys), [&](Reading& reading) {
    const int64_t size = reading.window().size();
    const Stride stride = resolve(positions, size);
    // Rows counted from the newest stay so if the read must start again.
    const int64_t first =
        positions.start.value_or(positions.step) < 0 ? stride.start - size : stride.start;
    chosen.resize(stride.count);
    for (int64_t i = 0; i < stride.count; ++i) chosen[i] = first + i * stride.step;
    return std::span<const int64_t>(chosen);
  });
}

Batch get(Session& session, std::span<const int64_t> ids, const Keys& keys) {
  const std::shared_ptr<const Selection> selection = session.table_or_fail().select(keys);
  Batch batch = allocate_batch(*selection, std::ssize(ids));
  if (ids.empty()) return batch;
  const auto [oldest, newest] = std::ranges::minmax(ids);
  for (const os::Deadline deadline(session.options.lock_timeout);;
       retry_or_fail(session, deadline)) {
    const Reading reading(session);
    Window window = reading.window();
    check_ids_live(session, window, oldest, newest);
    reading.copy(*selection, ids, batch);
    window.tail = reading.state().tail_after_reading();
    check_ids_live(session, window, oldest, newest);
    if (reading.finish(*selection, ids, batch)) return batch;
  }
}

}  // namespace tdstore::core
