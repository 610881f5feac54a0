#include "store/rows/session.h"

#include <cstring>

#include "format/checksum.h"
#include "store/memory/buffer_pool.h"
#include "store/ring/append.h"
#include "store/rows/gate.h"
#include "store/rows/stock_meta.h"
#include "store/schema/view_registry.h"

namespace tdstore::core {
namespace {

// The rows to be written may be a view of the very slots that are about to change, as in
// `store[1:] = store.view(0, -1)`. This copies such rows first, and gives null for any others.
std::unique_ptr<Rows> copy_if_viewed(const Rows& rows, const WholeTable& table) {
  if (!is_any_in_view({rows.columns.data(), rows.columns.size()})) return nullptr;
  auto copy =
      std::make_unique<Rows>(Rows{rows.count, rows.columns, {}, rows.sizes, {}, rows.stored});
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (rows.columns[leaf] == nullptr || table.leaves[leaf].coding != nullptr) continue;
    const int64_t bytes = rows.count * table.leaves[leaf].column->row_bytes();
    if (bytes >= os::kLongWorkBytes) os::before_long_work();
    std::byte* out = copy->casts.emplace_back(allocate_bytes(bytes)).get();
    std::memcpy(out, rows.columns[leaf], bytes);
    copy->columns[leaf] = out;
  }
  return copy;
}

class Afterwards : public PartOfAppend {
 public:
  explicit Afterwards(const std::function<void(IdRange)>* work) : work_(work) {}

  void tidy(const NewRows& added) try {
    if (work_ != nullptr) (*work_)(added.ids());
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
  void pass_on_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const std::function<void(IdRange)>* work_;
  std::exception_ptr failure_;
};

std::atomic<uint64_t> sessions_made{0};

}  // namespace

Session::Session(Home home, std::shared_ptr<os::LockFile> commit_file)
    : ring_(std::move(home), std::move(commit_file)) {}

Session::Session(Home home, const Window& window, Schema schema, const std::vector<Bytes>& columns,
                 const std::optional<format::CheckpointPriorities>& priorities)
    : ring_(std::move(home), window.capacity, std::move(schema), columns),
      priorities_(ring_, priorities) {
  start_from({.window = window, .largest_priority = priorities ? priorities->largest : 1});
}

uint64_t Session::new_serial() { return ++sessions_made; }

uint64_t Session::new_random_seed() const {
  const std::optional<uint64_t> seed = home().options.seed;
  return seed ? format::checksum(std::to_string(*seed)) : os::entropy();
}

void Session::start_from(const Commit& commit) {
  ring_.run_time_file().start_from(commit);
  for_each_part([&](auto& part) { part.start_from(commit); });
}

void Session::check_fits(int64_t count) const {
  if (count > ring_.slots())
    fail<ArgumentError>(
        "a batch of {} rows does not fit in {}, whose capacity is {}; write it in smaller batches",
        count, home().name(), ring_.slots());
}

IdRange Session::append(const Rows& given, const Marks& marks) {
  const WholeTable& table = table_or_fail().whole();
  check_fits(given.count);
  if (given.count == 0) {
    const int64_t head = window().head;
    return {head, head};
  }
  if (static_cast<double>(given.count) * static_cast<double>(table.row_bytes) >= os::kLongWorkBytes)
    os::before_long_work();
  const std::unique_ptr<Rows> copy = copy_if_viewed(given, table);
  const Rows& rows = copy ? *copy : given;
  Encoded::Append encoded(encoded_, table, rows);
  Episodes::Append episodes(episodes_, marks.placement, marks.links, marks.renumbering);
  Priorities::Append priorities(priorities_, marks.priorities);
  Hiding::Append hiding(hiding_);
  LateKeys::Append late_keys(late_keys_);
  AppendGate gate(*this, marks.timeout);
  Afterwards afterwards(marks.then);
  const IdRange added =
      ring_.append(table, rows, gate, hiding, late_keys, encoded, episodes, priorities, afterwards);
  afterwards.pass_on_failure();
  return added;
}

std::vector<bool> Session::update(const Rows& rows, const Ring::ChooseIds& choose) {
  // Past this size, an update first empties the undo log, which may take a flush.
  constexpr int64_t kLongestUndoLogBytes = int64_t{64} << 20;
  const WholeTable& table = table_or_fail().whole();
  for (size_t leaf = 0; table.has_encoded && leaf < table.leaves.size(); ++leaf) {
    if (rows.columns[leaf] == nullptr || table.leaves[leaf].coding == nullptr) continue;
    fail<UnsupportedError>("{} is encoded, so it cannot be updated; leave it out of the update",
                           quote_key(key_of(*table.schema, table.leaves[leaf].entry)));
  }
  const std::unique_ptr<Rows> copy = copy_if_viewed(rows, table);
  if (ring_.undo_log_bytes() > kLongestUndoLogBytes) {
    FlushLock lock(ring_);
    if (!ring_.drop_scratch_records(lock)) flush(lock);
  }
  Edit edit(ring_);
  return ring_.update(edit, table, copy ? *copy : rows, choose);
}

// Clearing is how a user frees a full disk, so it needs no space itself.
void Session::clear(int64_t next_id) {
  Edit edit(ring_);
  Held writers = edit.lock_writers([](IdRange /*pinned*/) { return true; });
  ring_.clear(next_id, [&](const Window& empty) {
    priorities_.reset_largest();
    commit(edit.flush_lock(), [&](Commit& next) { next.window = empty; });
  });
  encoded_.free_segments();
  late_keys_.free_segments();
  writers.reset();
  try {
    write_stock_meta(ring_, edit.flush_lock().commit().window, false);
  } catch (const NoSpaceError&) {  // NOLINT(bugprone-empty-catch): the next flush writes them
  }
}

// The rows are made durable first, so that no power loss leaves a finished store without them.
void Session::set_finished(bool is_finished) {
  home().check_writable();
  if (ring_.manifest()->is_finished == is_finished) return;
  ring_.declare(format::Feature::consumers, [&](format::Manifest& next, FlushLock& lock) {
    if (std::exchange(next.is_finished, is_finished) == is_finished) return false;
    if (is_finished) {
      episodes_.end_all();
      flush(lock);
    }
    return true;
  });
}

void Session::check_feature_files() {
  hiding_.check_file();
  late_keys_.check_files();
  consumers_.check_files();
  rate_.check_file();
}

void Session::copy_summary_from(Session& source) {
  const Held writers = ring_.begin_write();
  episodes_.copy_from(source.episodes_);
  priorities_.copy_from(source.priorities_);
}

bool Session::copy(const Reading& reading, const Selection& selection, std::span<const int64_t> ids,
                   Batch& out, DecodedPieces* decoded) {
  // The stamps come first, since only a filled row's bytes stand still.
  if (!selection.late_tables.empty()) late_keys_.require_filled(reading, selection, ids);
  reading.copy(selection, ids, out);
  for (const int32_t number : selection.late_tables)
    late_keys_.table(number).copy_encoded(reading, selection, ids, out);
  if (selection.has_encoded) encoded_.copy(reading, selection, ids, out, decoded);
  return reading.undo_updates(selection, ids, out);
}

}  // namespace tdstore::core
