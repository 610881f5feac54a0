#include "store/priorities/priorities.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "format/shape.h"

namespace tdstore::core {
namespace {

// A row that has a batch size of its own repeats its id across it, and gets the largest of its
// values.
void reduce_within_rows(std::span<const int64_t> ids, std::span<float> values, int64_t repeats) {
  if (repeats < 2 || ids.size() != values.size() || ids.size() % repeats != 0) return;
  for (size_t first = 0; first < ids.size(); first += repeats) {
    const std::span<float> row = values.subspan(first, repeats);
    if (std::ranges::count(ids.subspan(first, repeats), ids[first]) == repeats)
      std::ranges::fill(row, std::ranges::max(row));
  }
}

}  // namespace

std::vector<float> checked_priorities(std::span<const double> given, std::span<const int64_t> ids) {
  std::vector<float> values(given.size());
  const size_t share = given.empty() ? 0 : ids.size() / given.size();
  for (size_t i = 0; i < given.size(); ++i) {
    if (given[i] >= 0 && given[i] <= std::numeric_limits<float>::max()) {
      values[i] = std::abs(static_cast<float>(given[i]));
    } else if (share == 0) {
      fail<ArgumentError>(
          "the priority of row {} of the batch is {}, and must be finite and not "
          "negative; nothing was written",
          i, given[i]);
    } else if (std::ranges::any_of(ids.subspan(i * share, share),
                                   [](int64_t id) { return id != format::kNoRow; })) {
      fail<ArgumentError>(
          "the priority of row {} is {}, and must be finite and not negative; "
          "nothing was changed",
          std::ranges::max(ids.subspan(i * share, share)), given[i]);
    }
  }
  return values;
}

Priorities::Priorities(Ring& ring, std::optional<format::CheckpointPriorities> saved)
    : ring_(ring), saved_(std::move(saved)), log_(ring, format::kPriorityLogFile) {}

float Priorities::largest() const {
  return std::bit_cast<float>(static_cast<uint32_t>(ring_.words<Shared>().largest.get()));
}

void Priorities::raise_largest(float priority) {
  if (priority > largest()) shared().largest.set(std::bit_cast<uint32_t>(priority));
}

void Priorities::reset_largest() { start_from({}); }

void Priorities::Append::write(const NewRows& added) {
  const IdRange ids = added.ids();
  const float same = given_.empty() ? priorities_.largest() : given_[0];
  added.write_items<uint64_t>(*added.table.priorities, [&](std::span<uint64_t> cells) {
    for (int64_t i = 0; i < std::ssize(cells); ++i)
      cells[i] = format::priority_cell(ids.start + i, given_.size() > 1 ? given_[i] : same);
  });
  if (!given_.empty()) priorities_.raise_largest(std::ranges::max(given_));
}

Priorities::Reader::Reader(const Priorities& priorities, const Window& window)
    : saved_(priorities.saved_), slot_(window), largest_(priorities.largest()) {
  if (Column* column = priorities.ring_.table_or_fail().whole().priorities)
    cells_ = reinterpret_cast<uint64_t*>(column->data(window.extent()));
}

std::vector<float> Priorities::of(std::span<const int64_t> ids) const {
  if (ids.empty()) return {};
  const Reading reading(ring_);
  reading.check_live(ids);
  const Reader reader(*this, reading.window());
  std::vector<float> values;
  values.reserve(ids.size());
  for (const int64_t id : ids) values.push_back(reader.at(id));
  reading.check_live(ids);
  return values;
}

std::vector<float> Priorities::of_all_rows() const {
  const Reading reading(ring_);
  const Window& window = reading.window();
  if (window.size() == 0) return {};
  const Reader reader(*this, window);
  std::vector<float> values(window.size());
  for (int64_t id = window.tail; id < window.head; ++id) values[id - window.tail] = reader.at(id);
  values.erase(values.begin(), values.end() - reading.whole_window().size());
  return values;
}

// It holds the write mutex, so that no row is evicted in between. Each priority changes by one
// store, so an updater's death leaves nothing to repair.
void Priorities::update(std::span<const int64_t> ids, std::span<const double> priorities) {
  ring_.home().check_writable();
  if (priorities.empty() ? !ids.empty() : ids.size() % priorities.size() != 0)
    fail<ArgumentError>("there are {} priorities for {} ids", priorities.size(), ids.size());
  if (ids.empty()) return;
  std::vector<float> values = checked_priorities(priorities, ids);
  const size_t share = ids.size() / values.size();
  const WholeTable& table = ring_.table_or_fail().whole();
  reduce_within_rows(ids, values, format::byte_size(DType::uint8, table.schema->front().shape));
  if (share > 1) {
    values.resize(ids.size());
    for (size_t i = ids.size(); i-- > 0;) values[i] = values[i / share];
  }
  const Held writers = ring_.begin_write(touches_any_of(ids));
  const Window window = ring_.window();
  const Reader cells(*this, window);
  for (const int64_t id : ids) {
    check_id_given_out(window, id);
    if (id >= window.tail) __builtin_prefetch(cells.cell(id), 1);
  }
  ring_.reserve(table, window.extent());
  const auto change = [&](size_t first, size_t stop) {
    // These are copies, which the compiler need not load again after each atomic store.
    const auto [tail, slot_of, column] = std::tuple(window.tail, cells.slot_, cells.cells_);
    const int64_t* id = ids.data();
    const float* value = values.data();
    float highest = largest();
    for (size_t i = first; i < stop; ++i) {
      if (value[i] > highest && id[i] >= tail) raise_largest(highest = value[i]);
    }
    os::step("priorities: after the log");
    for (size_t i = first; i < stop; ++i) {
      if (id[i] < tail) continue;
      __atomic_store_n(column + slot_of(id[i]), format::priority_cell(id[i], value[i]),
                       __ATOMIC_RELAXED);
    }
    os::step("priorities: before they count as done");
  };
  log_.record(shared().log, ids, window, std::cref(change));
}

ChangeLog::Cursor Priorities::cursor(const Reading& reading) {
  return ChangeLog::cursor(reading.words<Shared>().log);
}

void Priorities::start_from(const Commit& commit) {
  shared().largest.set(std::bit_cast<uint32_t>(commit.largest_priority));
}

bool Priorities::has_changes(const Commit& last) const {
  return shared().log.done.get() != shared().log_flushed.get() ||
         largest() != last.largest_priority;
}

// A priority that changes from here on may miss the sync, so it waits for the next flush.
void Priorities::begin_flush() { log_done_before_flush_ = shared().log.done.get(); }

void Priorities::record(Commit& next) const { next.largest_priority = largest(); }

void Priorities::end_flush(const Window& /*window*/) {
  shared().log_flushed.set(log_done_before_flush_);
}

// Priorities change in place, so a power loss or a copy can take one from a row that is whole.
void Priorities::repair(const Window& window) {
  if (window.size() == 0) return;
  const Reader cells(*this, window);
  for (int64_t id = window.tail; id < window.head; ++id) {
    if (!cells.stored(id)) *cells.cell(id) = format::priority_cell(id, cells.at(id));
  }
}

std::vector<int64_t> Priorities::check(const Reading& reading, IdRange ids,
                                       std::span<float> out) const {
  std::ranges::fill(out, largest());
  const int64_t extent = reading.window().extent();
  Column* column = ring_.table_or_fail().whole().priorities;
  if (column != nullptr && column->readable_slots(extent) < extent) return {};
  const Reader cells(*this, reading.window());
  std::vector<int64_t> damaged;
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    if (const std::optional<float> priority = cells.stored(id)) {
      out[id - ids.start] = *priority;
    } else {
      damaged.push_back(id);
    }
  }
  std::erase_if(damaged, [oldest = reading.oldest_whole()](int64_t id) { return id < oldest; });
  return damaged;
}

}  // namespace tdstore::core
