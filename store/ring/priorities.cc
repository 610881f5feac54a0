#include "store/ring/priorities.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "format/shape.h"
#include "store/ring/pin.h"
#include "store/ring/read.h"
#include "store/ring/write.h"
#include "store/session/reserve.h"

namespace tdstore::core {
namespace {

// A sampler that falls half the log behind reads every priority again. For a ring of up to 4
// million rows, that costs a few times what the missed updates did.
int64_t log_entries(const Session& session) {
  return std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(session.capacity)) / 4,
                             int64_t{1} << 12, int64_t{1} << 20);
}

// Null if it is missing or short and cannot be made.
int64_t* priority_log(Session& session, bool to_write) {
  Session::PriorityLog& log = session.priority_log;
  const std::lock_guard lock(log.mutex);
  if (!log.mapping || (to_write && !log.has_blocks)) {
    const int64_t bytes = log_entries(session) * int64_t{sizeof(int64_t)};
    os::File file = session.folder.find_file(format::kPriorityLogFile, session.options.writable);
    if (to_write) {
      if (!file || file.status().size < bytes) require_space(session, static_cast<double>(bytes));
      if (!file) file = session.folder.create_file(format::kPriorityLogFile);
      file.allocate(0, bytes);
      log.has_blocks = true;
    }
    if (!file || file.status().size < bytes) return nullptr;
    if (!log.mapping)
      log.mapping =
          file.map(session.options.writable ? os::Access::write : os::Access::read, 0, bytes);
  }
  return reinterpret_cast<int64_t*>(log.mapping.get());
}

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
                                   [](int64_t id) { return id != kNoRow; })) {
      fail<ArgumentError>(
          "the priority of row {} is {}, and must be finite and not negative; "
          "nothing was changed",
          std::ranges::max(ids.subspan(i * share, share)), given[i]);
    }
  }
  return values;
}

float largest_priority(const LiveState& state) {
  return std::bit_cast<float>(static_cast<uint32_t>(state.largest_priority.get()));
}

void raise_largest_priority(LiveState& live, float priority) {
  if (priority > largest_priority(live))
    live.largest_priority.set(std::bit_cast<uint32_t>(priority));
}

PriorityReader::PriorityReader(Session& session, const Window& window)
    : session_(session),
      slot_(window),

      largest_(largest_priority(session.state())) {
  if (!session.is_foreign()) {
    cells_ = reinterpret_cast<const uint64_t*>(
        session.table_or_fail().whole().priorities->data(window.extent()));
  }
}

float PriorityReader::foreign(int64_t id) const {
  const std::optional<format::CheckpointPriorities>& saved = session_.foreign.priorities;
  return saved ? saved->of_row(slot_(id)) : largest_;
}

std::vector<float> read_priorities(Session& session, std::span<const int64_t> ids) {
  if (ids.empty()) return {};
  const Reading reading(session);
  const auto [oldest, newest] = std::ranges::minmax(ids);
  check_ids_live(session, reading.window(), oldest, newest);
  const PriorityReader reader(session, reading.window());
  std::vector<float> values;
  values.reserve(ids.size());
  for (const int64_t id : ids) values.push_back(reader.at(id));
  Window after = reading.window();
  after.tail = reading.state().tail_after_reading();
  check_ids_live(session, after, oldest, newest);
  return values;
}

std::vector<float> read_all_priorities(Session& session) {
  const Reading reading(session);
  const Window& window = reading.window();
  if (window.size() == 0) return {};
  const PriorityReader reader(session, window);
  std::vector<float> values(window.size());
  for (int64_t id = window.tail; id < window.head; ++id) values[id - window.tail] = reader.at(id);
  const int64_t evicted = std::min(reading.state().tail_after_reading(), window.head) - window.tail;
  values.erase(values.begin(), values.begin() + evicted);
  return values;
}

// Updating priorities, under the write mutex, so that no row is evicted in between:
//  1. Put the live rows' ids in the log, and advance `priority_log_begun`.
//  2. Store each priority.
//  3. Advance `priority_log_done` to match.
// A sampler reads the priorities of the ids up to "begun", but counts only those up to "done" as
// seen. So it follows an updater that is stopped or dead, and never waits for one.
void update_priorities(Session& session, std::span<const int64_t> ids,
                       std::span<const double> priorities) {
  session.check_writable();
  if (priorities.empty() ? !ids.empty() : ids.size() % priorities.size() != 0)
    fail<ArgumentError>("there are {} priorities for {} ids", priorities.size(), ids.size());
  if (ids.empty()) return;
  std::vector<float> values = checked_priorities(priorities, ids);
  const size_t share = ids.size() / values.size();
  const WholeTable& table = session.table_or_fail().whole();
  reduce_within_rows(ids, values, format::byte_size(DType::uint8, table.schema->front().shape));
  const Held held =
      begin_write(session, [&](IdRange pinned) { return is_any_pinned(ids, pinned); });
  LiveState& live = session.live();
  const Window window = session.window();
  const PriorityReader cells(session, window);
  for (const int64_t id : ids) {
    check_id_given_out(window, id);
    if (id >= window.tail) __builtin_prefetch(cells.cell(id), 1);
  }
  reserve(session, table, window.extent());
  int64_t* log = priority_log(session, true);
  const int64_t entries = log_entries(session);
  for (size_t first = 0; first < ids.size(); first += entries / 2) {
    const size_t stop = std::min<size_t>(first + entries / 2, ids.size());
    int64_t end = live.priority_log_begun.get();
    for (size_t i = first; i < stop; ++i) {
      if (ids[i] < window.tail) continue;
      __atomic_store_n(log + (end++ & (entries - 1)), ids[i], __ATOMIC_RELAXED);
      raise_largest_priority(live, values[share == 1 ? i : i / share]);
    }
    live.priority_log_begun.set_before_writing(end);
    os::step("priorities: after the log");
    for (size_t i = first; i < stop; ++i) {
      if (ids[i] < window.tail) continue;
      __atomic_store_n(const_cast<uint64_t*>(cells.cell(ids[i])),
                       format::priority_cell(ids[i], values[share == 1 ? i : i / share]),
                       __ATOMIC_RELAXED);
    }
    os::step("priorities: before they count as done");
    live.priority_log_done.set_before_writing(end);
  }
}

// An updater may be writing up to half the log past "begun", so only the half before it is sound.
bool read_priority_log(Session& session, const LiveState& state, int64_t position,
                       std::vector<int64_t>& ids) {
  const int64_t end = state.priority_log_begun.get();
  if (end == position) return true;
  const int64_t entries = log_entries(session);
  const int64_t* log = priority_log(session, false);
  if (log == nullptr || end < position || end - position > entries / 2) return false;
  for (int64_t at = position; at < end; ++at)
    ids.push_back(__atomic_load_n(log + (at & (entries - 1)), __ATOMIC_RELAXED));
  std::atomic_thread_fence(std::memory_order_acquire);
  return state.priority_log_begun.get() - position <= entries / 2;
}

}  // namespace tdstore::core
