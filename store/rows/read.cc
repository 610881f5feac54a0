#include "store/rows/read.h"

#include <algorithm>
#include <numeric>

#include "store/encoded/undecoded.h"
#include "store/rows/driver.h"
#include "store/rows/positions.h"
#include "store/rows/reshuffle.h"

namespace tdstore::core {
namespace {

int64_t rows_needed(std::span<const int64_t> positions) {
  int64_t rows = 0;
  for (const int64_t position : positions) {
    const int64_t within = std::clamp(position, -format::kMaxRows, format::kMaxRows);
    rows = std::max(rows, within < 0 ? -within : within + 1);
  }
  return rows;
}

// In a full ring the oldest rows are the next to go, and may not outlast one plain copy. This
// copies the oldest first and checks each row at once, which keeps ahead of the writer.
std::optional<Batch> copy_oldest_first(Session& session, Reading& reading, const Selection& keys,
                                       std::span<const int64_t> positions,
                                       std::vector<int64_t> ids) {
  Batch out = allocate_batch(keys, std::ssize(ids));
  std::vector<int64_t> order(ids.size());
  std::iota(order.begin(), order.end(), 0);
  if (!std::ranges::is_sorted(ids)) std::ranges::sort(order, {}, [&](int64_t i) { return ids[i]; });
  const int64_t needed = rows_needed(positions);
  reading.refresh(needed);
  if (reading.window().size() < needed) return std::nullopt;
  std::map<int64_t, Batch> decoded;
  for (const int64_t i : order) {
    ids[i] = id_at(reading.window(), positions[i]);
    if (keys.has_encoded || !keys.late_tables.empty()) {
      Batch& row = decoded.emplace(i, allocate_batch(keys, 1)).first->second;
      if (!session.copy(reading, keys, {&ids[i], 1}, row)) return std::nullopt;
    } else {
      reading.copy_row(keys, ids[i], i, out);
    }
    if (!reading.is_whole(ids[i])) return std::nullopt;
  }
  replace_rows(out, decoded);
  return reading.undo_updates(keys, ids, out) ? std::optional(std::move(out)) : std::nullopt;
}

// `choose` gives the positions to read, and may refresh the reading to find them.
template <class Choose>
Batch read_positions(Session& session, const Selection& keys, const Choose& choose) {
  return retry(session, [&](Reading& reading, const Retries& retries) -> std::optional<Batch> {
    const std::span<const int64_t> positions = choose(reading);
    std::vector<int64_t> ids(positions.size());
    std::ranges::transform(positions, ids.begin(),
                           [&](int64_t position) { return id_at(reading.window(), position); });
    if (retries.losses() > 0)
      return copy_oldest_first(session, reading, keys, positions, std::move(ids));
    Plan plan(keys, std::move(ids));
    if (!copy_whole(session, reading, plan)) return std::nullopt;
    return std::move(plan.batch);
  });
}

}  // namespace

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

Batch get(Session& session, std::span<const int64_t> ids, const Keys& keys, Decode decode) {
  const std::shared_ptr<const Selection> selection =
      with_decoding(session.table_or_fail().select(keys), decode);
  return read_rows(session, [&](const Reading& reading, const Retries& /*retries*/) {
    reading.check_live(ids);
    return Plan(*selection, {ids.begin(), ids.end()});
  });
}

Batch read_episode(Session& session, int64_t id, const Keys& keys) {
  const std::shared_ptr<const Selection> selection = session.table_or_fail().select(keys);
  return read_rows(session,
                   [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
                     std::vector<int64_t> ids = session.episodes().rows_of(id);
                     reading.refresh();
                     if (ids.front() < reading.window().tail || ids.back() >= reading.window().head)
                       return std::nullopt;
                     return Plan(*selection, std::move(ids));
                   });
}

}  // namespace tdstore::core
