#include "store/ring/reading.h"

#include <algorithm>
#include <cstring>

namespace tdstore::core {

void Reading::refresh(int64_t rows) {
  // Between busy writers the window is whole for only an instant, which sleeping would miss.
  constexpr Seconds kSpin{0.002};
  const auto is_short = [&] {
    window_ = state_.window(ring_.slots());
    return window_.size() < rows && rows <= std::min(window_.head - window_.base, window_.capacity);
  };
  if (!is_short() || state_.dirty.get() == 0) return;
  for (const os::Deadline deadline(kLongestAppend); is_short();) {
    if (deadline.elapsed() > kSpin && !deadline.pause()) return;
  }
}

boost::container::small_vector<GatherColumn, 16> Reading::columns_of(const Selection& selection,
                                                                     IdRange rows,
                                                                     Batch& out) const {
  boost::container::small_vector<GatherColumn, 16> columns;
  const int64_t extent = window_.extent();
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding != nullptr) continue;
    if (is_lost(leaf)) {
      const int64_t width = leaf.column->row_bytes();
      std::memset(out.columns[leaf.position].get() + rows.start * width, 0, rows.size() * width);
      continue;
    }
    // A copy's late column may be short, and a recovery has voided the fills that it lacks.
    const bool may_be_short = leaf.late_table != kNotLate && ring_.shows_own_recovery();
    columns.push_back(
        {leaf.column->data(may_be_short ? leaf.column->readable_slots(extent) : extent),
         out.columns[leaf.position].get(), leaf.column->row_bytes()});
  }
  return columns;
}

void Reading::copy(const Selection& selection, std::span<const int64_t> ids, Batch& out) const {
  boost::container::small_vector<int64_t, 512> slots(ids.size(), boost::container::default_init);
  std::ranges::transform(ids, slots.begin(), format::LiveSlots(window_));
  const auto columns = columns_of(selection, {0, std::ssize(ids)}, out);
  os::step("read: before copying");
  const bool was_cold =
      gather_paged(ring_.paging(), {columns.data(), columns.size()}, {slots.data(), slots.size()});
  // Loading drops clean pages, which after a failed sync may be the only copy of their rows.
  if (was_cold && state_.sync_failed.get() == 0) {
    std::vector<Column*> cold(selection.leaves.size());
    std::ranges::transform(selection.leaves, cold.begin(), &Selection::Leaf::column);
    Column::note_cold_reads(cold, std::ssize(ids));
  }
}

void Reading::copy_row(const Selection& selection, int64_t id, int64_t index, Batch& out) const {
  const auto columns = columns_of(selection, {index, index + 1}, out);
  os::step("read: before copying a row");
  gather_row({columns.data(), columns.size()}, window_.slot(id), index);
}

// A flush empties the log, and later updates reuse its file. So `undo_origin` is read both before
// and after the records.
bool Reading::undo_updates(const Selection& selection, std::span<const int64_t> ids,
                           Batch& out) const {
  const int64_t end = state_.undo_end.get_after_reading();
  if (end == undo_position_) return &ring_.state() == &state_;
  const int64_t origin = state_.undo_origin.get();
  if (origin > undo_position_) return false;
  std::vector<UndoLog::CopiedColumn> columns;
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding == nullptr && leaf.late_table == kNotLate && !is_lost(leaf))
      columns.push_back({leaf.entry, leaf.column->row_bytes(), out.columns[leaf.position].get()});
  }
  os::step("read: before the undo log");
  const bool has_records =
      ring_.undo_log_.lay_over({undo_position_ - origin, end - origin}, ids, columns);
  if (state_.undo_origin.get_after_reading() != origin || &ring_.state() != &state_) return false;
  if (!has_records) ring_.undo_log_.fail_damaged();
  return true;
}

// An update shows only once the undo position has passed it. So the ids of one that is under way,
// or whose writer is stopped or dead, need no look until then. A stamp shows at once.
bool Reading::list_updated_since(const Updates& earlier, std::vector<int64_t>& ids) const {
  if (earlier.row_log.positions != row_log_.positions || earlier.undo_position > undo_position_)
    return false;
  return (earlier.undo_position == undo_position_ &&
          state_.stamped_to.get() <= earlier.row_log.done) ||
         ring_.row_log_.read(earlier.row_log, row_log_, ids);
}

Window Reading::whole_window() const {
  Window whole = window_;
  whole.tail = std::clamp(oldest_whole(), window_.tail, window_.head);
  return whole;
}

void Reading::check_live(std::span<const int64_t> ids) const {
  const int64_t tail = std::max(oldest_whole(), window_.tail);
  const int64_t head = window_.head;
  if (std::ranges::all_of(ids, [=](int64_t id) { return id >= tail && id < head; })) return;
  const auto [oldest, newest] = std::ranges::minmax(ids);
  if (oldest < 0 || newest >= head) fail_unknown_id(window_, oldest < 0 ? oldest : newest);
  fail<EvictedError>("row {} has been evicted from {}, whose oldest row is now {}", oldest,
                     ring_.home().name(), tail);
}

bool Reading::is_in_flux() const {
  return oldest_whole() != window_.tail ||
         (window_.size() > 0 && window_.size() < window_.capacity &&
          window_.head - window_.base >= window_.capacity);
}

}  // namespace tdstore::core
