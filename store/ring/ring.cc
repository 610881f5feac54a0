// The ring's columns, claims and undo positions. Each of its protocols has a file of its own.

#include "store/ring/ring.h"

namespace tdstore::core {

Ring::Ring(Home home, std::shared_ptr<os::LockFile> commit_file)
    : home_(std::move(home)),
      commit_file_(home_, std::move(commit_file)),
      undo_log_(home_),
      capacity_(commit_file_.read().window.capacity),
      run_time_file_(home_, commit_file_) {}

Ring::Ring(Home home, int64_t capacity, Schema schema, const std::vector<Bytes>& columns)
    : home_(std::move(home)),
      commit_file_(home_, nullptr),
      undo_log_(home_),
      capacity_(capacity),
      run_time_file_(home_, commit_file_),
      owned_table_(
          std::make_unique<Table>(ColumnHome{.path = home_.path}, std::move(schema), columns)) {
  table_ = owned_table_.get();
}

std::optional<int64_t> Ring::capacity() const {
  return capacity_ == format::kMaxRows ? std::nullopt : std::optional(capacity_);
}

int64_t Ring::update_count() {
  const LiveState& now = state();
  return now.epoch.get() + now.undo_done.get();
}

Table* Ring::load_table() {
  const std::lock_guard lock(table_mutex_);
  if (!owned_table_) {
    const uint64_t schema_id = commit_file_.read().schema_id;
    if (schema_id == 0) return nullptr;
    ColumnHome columns{home_.path, &home_.root, home_.options.writable, capacity_,
                       [this](const os::File& file, int64_t slots) {
                         // A file that is too short is an error instead.
                         if (slots >= window().extent()) notice_edit(file);
                       }};
    owned_table_ = std::make_unique<Table>(std::move(columns), home_.folder, schema_id);
    owned_table_->follow_late_tables(manifest_->late_tables);
    table_.store(owned_table_.get(), std::memory_order_release);
  }
  return owned_table_.get();
}

void Ring::fail_no_schema() const {
  fail<EmptyError>("{} has no rows and no schema yet; write a row, or open it with example=",
                   home_.name());
}

// Stock tensordict maps files writable, so an in-place operation on what it loaded edits the store.
void Ring::notice_edit(const os::File& file) {
  if (home_.is_on_network || home_.options.salvage) return;  // a server's clock is not ours
  const int64_t modified_us = file.status().modified_us;
  const LiveState& now = state();
  if (now.dirty.get() != 0 || now.closed_at_us.get() == 0 || modified_us <= now.closed_at_us.get())
    return;
  home_.warn(
      fmt::format("{} was modified by another tool after the store was closed; `tdstore verify` "
                  "says whether rows changed",
                  quote(file.path())));
}

int64_t Ring::time_of_next_look() {
  const auto later = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  return std::chrono::nanoseconds(later.time_since_epoch()).count();
}

bool Ring::warn_if_gone() {
  next_look_ns_ = time_of_next_look();
  if (home_.is_foreign() || !home_.is_gone()) return false;
  if (!has_warned_of_going_.exchange(true)) {
    home_.warn(
        fmt::format("{} has been deleted or replaced since it was opened, and this handle is still "
                    "on the old files; {}",
                    home_.name(),
                    home_.options.writable ? "its rows are not in the store at that path, and "
                                             "snapshot() can save them only while it is open"
                                           : "open it again to see what is there now"));
  }
  return true;
}

Presence& Ring::announce_presence() {
  return presence_.emplace(home_, [this] { has_checked_files_ = false; });
}

void Ring::check_files(const Window& window) {
  if (table() == nullptr) return;
  for (Column* column : table()->whole().columns) {
    if (!column->is_scratch() || !shows_own_recovery()) column->data(window.extent());
  }
}

void Ring::claim() {
  home_.check_writable();
  live().claim_stop.set(0);
  has_claim_ = true;
}

void Ring::log_stamps(std::span<const int64_t> ids, const Window& window,
                      const std::function<void(size_t first, size_t stop)>& change) {
  LiveState& shared = live();
  row_log_.record(shared.row_log, ids, window, [&](size_t first, size_t stop) {
    shared.stamped_to.set_before_writing(shared.row_log.begun.get());
    change(first, stop);
  });
  signal(Signal::rows);
}

IdRange Ring::claimed_ids() {
  const LiveState& now = state();
  const int64_t head = now.head.get();  // first, since an append voids a claim before it moves this
  const int64_t stop = now.claim_stop.get();
  return stop > 0 && stop <= head ? IdRange{now.claim_start.get(), stop} : IdRange{};
}

// Clearing. The window is valid and empty after each step:
//  1. Advance `tail` to `head`.
//  2. Commit the empty window.
//  3. Move `base`, so that the next row goes to slot 0 and stock readers find no dead slot before
//     it. Only now can an append overwrite the rows of the previous commit.
// If this is cut short, the next write finishes it.
void Ring::empty_window(int64_t next_id, const std::function<void(const Window&)>& commit) {
  LiveState& shared = live();
  const int64_t head = std::max(shared.head.get(), next_id);
  shared.tail.set_before_writing(head);
  commit({capacity_, head, head, head});
  os::step("clear: before the base");
  shared.base.set(head);
  shared.head.set(head);
}

void Ring::clear(int64_t next_id, const std::function<void(const Window&)>& commit) {
  check_no_sync_failed();
  empty_window(next_id, commit);
  signal(Signal::rows);
  signal(Signal::room);
}

UndoLog::Range Ring::pending_records() {
  const LiveState& now = state();
  const int64_t origin = now.undo_origin.get();
  return {now.undo_done.get() - origin, now.undo_end.get() - origin};
}

void Ring::check_pending_update() {
  const LiveState& now = state();
  const UndoLog::Range range = pending_records();
  if (!now.has_pending_update()) return;
  const int64_t position = now.undo_end.get();
  const bool is_whole =
      range.begin < 0 || undo_log_.end_of_whole_records(commit_file_.read(), range) == range.end;
  // A live updater may have finished in the meantime, and the file may have been reused.
  if (!is_whole && now.undo_done.get() < position && pending_records().end == range.end)
    undo_log_.fail_damaged();
}

void Ring::disregard_updates_since(const Commit& commit) {
  live().undo_end.set(undo_log_.end_of_whole_records(commit, {0, format::kMaxTensorBytes}));
}

void Ring::erase_scratch_columns() {
  if (table() == nullptr) return;
  for (Column* column : table()->whole().columns) {
    if (!column->is_scratch() || column->row_bytes() == 0) continue;
    const int64_t slots = std::max(column->slots_on_disk(), window().extent());
    column->reserve(0, slots, false);
    column->write(0, nullptr, slots);
  }
}

// A reader that is still on the old records finds that the origin has moved, as after a flush.
bool Ring::drop_scratch_records(FlushLock& /*lock*/) {
  LiveState& shared = live();
  if (shared.undo_needed_to.get() > shared.undo_origin.get() || !has(format::Feature::scratch))
    return false;
  ++shared.undo_records;
  shared.undo_origin.set_before_writing(shared.undo_end.get());
  return true;
}

void Ring::write_old_bytes_back(const Commit& commit) {
  if (const UndoLog::Range range = pending_records(); range.begin != range.end)
    undo_log_.roll_back(table_or_fail().whole(), commit, range, window(), !shows_own_recovery());
}

void fail_unknown_id(const Window& window, int64_t id) {
  fail<OutOfRangeError>("no row has had the id {}; the live ids are {} to {}", id, window.tail,
                        window.head - 1);
}

}  // namespace tdstore::core
