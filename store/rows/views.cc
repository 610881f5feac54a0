#include "store/rows/views.h"

#include <cstring>

#include "store/memory/buffer_pool.h"
#include "store/rows/driver.h"
#include "store/rows/positions.h"

namespace tdstore::core {
namespace {

Batch view_slots(Session& session, const Reading& reading, int64_t first_slot, int64_t count,
                 const Keys& keys) {
  const std::shared_ptr<const Selection> selection = session.table_or_fail().select(keys);
  for (const Selection::Leaf& leaf : selection->leaves) {
    if (leaf.coding == nullptr) continue;
    fail<UnsupportedError>(
        "{} of {} is encoded, so it has no view; leave it out with keys=, or read a copy from the "
        "open store",
        quote_key(key_of(*selection->schema, leaf.position)), session.home().name());
  }
  const auto map_columns = [&] {
    Batch batch{selection->schema, count, std::vector<Bytes>(selection->schema->size())};
    for (const Selection::Leaf& leaf : selection->leaves) {
      if (reading.is_lost(leaf)) {
        const int64_t bytes = count * leaf.column->row_bytes();
        std::memset((batch.columns[leaf.position] = allocate_bytes(bytes)).get(), 0, bytes);
      } else {
        batch.columns[leaf.position] = leaf.column->view(first_slot, count);
      }
    }
    return batch;
  };
  if (!reading.sees_unfinished_update() && selection->late_tables.empty()) return map_columns();
  const Window& window = reading.window();
  std::vector<int64_t> ids(count);
  for (int64_t i = 0; i < count; ++i)
    ids[i] = window.tail +
             (first_slot + i - window.slot(window.tail) + window.capacity) % window.capacity;
  session.late_keys().require_filled(reading, *selection, ids);
  // An updater that died leaves half of its work in the files, until a writer comes.
  return retry(session, [&](const Reading& now, const Retries& /*retries*/) {
    Batch batch = map_columns();
    return now.undo_updates(*selection, ids, batch) ? std::optional(batch) : std::nullopt;
  });
}

}  // namespace

Batch view(Session& session, const Slice& positions, const Keys& keys) {
  if (positions.step != 1)
    fail<ArgumentError>("a view cannot skip rows; slice the store for a copy");
  const Reading reading(session.ring());
  const Window& window = reading.window();
  const Stride rows = resolve(positions, window.size());
  const int64_t first = window.tail + rows.start;
  if (const int64_t before_end = window.run_from(first, first + rows.count);
      before_end < rows.count) {
    fail<ArgumentError>(
        "positions {} to {} cross the ring's end at position {}; take a view of each side, or use "
        "segments()",
        rows.start, rows.start + rows.count, rows.start + before_end);
  }
  return view_slots(session, reading, window.slot(first), rows.count, keys);
}

std::vector<Batch> segments(Session& session, const Keys& keys) {
  const Reading reading(session.ring());
  const Window& window = reading.window();
  std::vector<Batch> result;
  for (int64_t id = window.tail; id < window.head; id += result.back().rows) {
    result.push_back(
        view_slots(session, reading, window.slot(id), window.run_from(id, window.head), keys));
  }
  return result;
}

Batch view_in_slot_order(Session& session, const Keys& keys) {
  const Reading reading(session.ring());
  const Window& window = reading.window();
  const bool is_full = window.size() == window.capacity;
  if (!is_full && window.run_from(window.tail, window.head) < window.size()) {
    fail<UnsupportedError>(
        "{} has dead slots among its rows, from a write that is under way or was killed; read it "
        "with open()",
        session.home().name());
  }
  return view_slots(session, reading, is_full ? 0 : window.slot(window.tail), window.size(), keys);
}

}  // namespace tdstore::core
