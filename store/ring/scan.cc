#include "store/ring/scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "format/checksum.h"
#include "store/os/racy_reads.h"
#include "format/file_names.h"
#include "store/episodes/trail.h"
#include "store/priorities/priorities.h"

namespace tdstore::core {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;

int64_t readable_slots(Column& column, int64_t wanted) {
  try {
    column.data(0);
  } catch (const CorruptError&) {
    return 0;
  }
  try {
    column.data(wanted);
    return wanted;
  } catch (const CorruptError&) {
    return column.slots_on_disk();
  }
}

// Marks the rows that the file lacks.
void copy_run(Column& column, const Window& window, IdRange ids, int64_t first_id, std::byte* out,
              std::vector<bool>& is_absent) {
  const int64_t width = column.row_bytes();
  const int64_t slots = readable_slots(column, window.extent());
  for (int64_t id = ids.start; id < ids.stop;) {
    const int64_t slot = window.slot(id);
    const int64_t count = window.run_from(id, ids.stop);
    const int64_t present = std::clamp<int64_t>(slots - slot, 0, count);
    const os::RacyReads racy;
    if (present * width > 0)
      std::memcpy(out + (id - first_id) * width, column.data(slots) + slot * width,
                  present * width);
    std::fill_n(is_absent.begin() + (id - first_id) + present, count - present, true);
    id += count;
  }
}

}  // namespace

Scanner::Scanner(Session& session)
    : session_(session),
      table_(session.table_or_fail().whole()),
      with_checksums_(static_cast<const Selection&>(table_)) {
  if (table_.checksums != nullptr) {
    auto schema = std::make_shared<Schema>(*table_.schema);
    for (Column* marks : {table_.links, table_.successors, table_.priorities}) {
      with_checksums_.add({marks, static_cast<int32_t>(schema->size()), -1});
      schema->emplace_back();
    }
    with_checksums_.add({table_.checksums, 0, 0});
    with_checksums_.schema = std::move(schema);
}
  chunk_rows_ = std::max<int64_t>(kChunkBytes / (with_checksums_.row_bytes + 8), 1);
}

std::optional<Key> Scanner::key_of_leaf(size_t leaf) const {
  if (leaf >= table_.leaves.size()) return std::nullopt;
  return key_of(*table_.schema, table_.leaves[leaf].entry);
}

std::string Scanner::name_of_leaf(size_t leaf) const {
  if (const std::optional<Key> key = key_of_leaf(leaf)) return quote_key(*key);
  constexpr std::array kMarks{format::kLinksFile, format::kSuccessorsFile, format::kPrioritiesFile};
  return quote(format::join(format::kStoreFolder, kMarks.at(leaf - table_.leaves.size())));
}

std::vector<Problem> Scanner::file_problems(const Window& window) const {
  std::vector<Problem> problems;
  for (const Selection::Leaf& leaf : with_checksums_.leaves) {
    try {
      leaf.column->data(window.extent());
    } catch (const CorruptError& error) {
      problems.push_back({error.what(), leaf.entry <= 0
                                            ? std::nullopt
                                            : std::optional(key_of(*table_.schema, leaf.entry))});
    }
  }
  return problems;
}

Chunk Scanner::read(IdRange ids, const Reading* as_of) const {
  os::before_long_work();
  os::check_interrupt();
  Chunk chunk{ids, allocate_batch(with_checksums_, ids.size())};
  for (const os::Deadline deadline(session_.options.lock_timeout);
       !try_read(Reading(session_, as_of), chunk);) {
    if (as_of != nullptr) {
      fail<BusyError>(
          "rows of {} were updated during the copy, which a read-only handle cannot prevent; open "
          "it with mode \"r+\"",
          quote(session_.path.native()));
    }
    retry_or_fail(session_, deadline);
  }
  chunk.batch.columns[0] = nullptr;
  if (table_.links != nullptr) chunk.links = chunk.batch.columns[table_.schema->size()];
  chunk.batch.columns.resize(table_.schema->size());
  chunk.batch.schema = table_.schema;
  return chunk;
}

// These change under readers, so each is read by one load. A salvage goes on without a short file.
void Scanner::read_marks(const Window& window, IdRange ids, Chunk& chunk) const {
  chunk.priorities.assign(chunk.ids.size(), largest_priority(session_.state()));
  chunk.damaged_marks.clear();
  const auto is_short = [&](Column* column) { return readable_slots(*column, window.extent()) < window.extent(); };
  if (ids.size() == 0 || (!session_.is_foreign() && is_short(table_.priorities))) return;
  const PriorityReader priorities(session_, window);
  std::optional<Trail> trail;
  if (!session_.is_foreign() && !is_short(table_.links) && !is_short(table_.successors)) trail.emplace(session_, window);
  std::vector<std::pair<int64_t, Damage>> found;  // with the oldest row that it rests on
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    if (const std::optional<float> priority = priorities.stored(id)) {
      chunk.priorities[id - chunk.ids.start] = *priority;
    } else {
      found.push_back({id, {table_.leaves.size() + 2, {id, id + 1}}});
    }
    const int64_t previous = trail ? trail->behind(id, 1) : kNoRow;
    if (previous != kNoRow && previous != id - 1 && trail->successor(previous) != id)
      found.push_back({previous, {table_.leaves.size() + 1, {id, id + 1}}});
  }
  const int64_t tail = session_.state().tail_after_reading();
  for (const auto& [oldest, damage] : found) {
    if (oldest >= tail) chunk.damaged_marks.push_back(damage);
  }
}

bool Scanner::try_read(const Reading& reading, Chunk& chunk) const {
  const auto [first, stop] = chunk.ids;
  const Window& window = reading.window();
  const IdRange copied{std::clamp(window.tail, first, stop), std::clamp(window.head, first, stop)};
  std::vector<std::vector<bool>> is_absent(with_checksums_.leaves.size(),
                                           std::vector<bool>(stop - first));
  os::step("scan: before copying");
  for (size_t i = 0; i < is_absent.size(); ++i) {
    const Selection::Leaf& leaf = with_checksums_.leaves[i];
    copy_run(*leaf.column, window, copied, first, chunk.batch.columns[leaf.position].get(),
             is_absent[i]);
  }
  read_marks(window, copied, chunk);
chunk.first_live = std::clamp(reading.state().tail_after_reading(), first, stop);
  // A writer's recovery has dropped the newest of these rows.
  if (copied.stop < stop) chunk.first_live = stop;
  std::vector<int64_t> ids(stop - first);
  std::iota(ids.begin(), ids.end(), first);
  if (!reading.finish(with_checksums_, ids, chunk.batch)) return false;

  const int64_t live = chunk.first_live - first;
  const int64_t flushed = std::clamp(reading.flushed_head(), chunk.first_live, stop) - first;
  chunk.rows_checked = flushed - live;
  chunk.is_whole.assign(stop - first, true);
  std::fill_n(chunk.is_whole.begin(), live, false);
  const auto* stored = reinterpret_cast<const format::RowChecksum*>(chunk.batch.columns[0].get());
  std::vector<format::RowChecksum> computed(flushed);
  const size_t leaves = session_.is_foreign() ? 0 : table_.checked.size();
  for (size_t leaf = 0; leaf < leaves; ++leaf) {
    const int64_t width = table_.checked[leaf]->row_bytes(); format::checksum_rows(chunk.batch.columns[with_checksums_.leaves[leaf].position].get() + live * width,
                          width, first + live, flushed - live, computed.data() + live, 1);
    std::vector<IdRange> damaged;
    for (int64_t i = live; i < stop - first; ++i) {
      // A recovery keeps only rows that are in every file.
      const bool lacks_marks = leaf + 1 == leaves && !session_.options.salvage && (is_absent[leaf + 1][i] || is_absent[leaf + 2][i]);
      if (!is_absent[leaf][i] && !lacks_marks && (i >= flushed || (!is_absent.back()[i] && computed[i] == stored[i * leaves + leaf])))
        continue;
      chunk.is_whole[i] = false;
      extend_ranges(damaged, {first + i, first + i + 1});
    }
    for (const IdRange& range : damaged) chunk.damage.push_back({leaf, range});
  }
  return true;
}

void extend_ranges(std::vector<IdRange>& ranges, IdRange ids) {
  if (ids.size() <= 0) return;
  if (!ranges.empty() && ranges.back().stop == ids.start) {
    ranges.back().stop = ids.stop;
  } else {
    ranges.push_back(ids);
  }
}

}  // namespace tdstore::core
