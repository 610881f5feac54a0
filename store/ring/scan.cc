#include "store/ring/scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "format/checksum.h"
#include "format/file_names.h"
#include "store/encoded/unpack.h"
#include "store/encoded/usage.h"
#include "store/episodes/trail.h"
#include "store/memory/buffer_pool.h"
#include "store/os/racy_reads.h"
#include "store/ring/priorities.h"

namespace tdstore::core {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;

// They follow the leaves in this order.
enum Mark : uint8_t { kLinks, kSuccessors, kPriorities };
constexpr std::array kMarkFiles{format::kLinksFile, format::kSuccessorsFile,
                                format::kPrioritiesFile};

// Marks the rows that the file lacks.
void copy_run(Column& column, const Window& window, IdRange ids, int64_t first_id, std::byte* out,
              std::vector<bool>& is_absent) {
  const int64_t width = column.row_bytes();
  const int64_t slots = column.readable_slots(window.extent());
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

Scanner::Scanner(Session& session, Pieces pieces)
    : session_(session), table_(session.table_or_fail().whole()), pieces_(pieces) {
  auto schema = std::make_shared<Schema>(*table_.schema);
  int64_t decoded_bytes = 0;
  for (const Selection::Leaf& leaf : table_.leaves) {
    files_.add({leaf.column, leaf.position, leaf.entry});
    if (leaf.coding != nullptr) decoded_bytes += leaf.dense_bytes();
  }
  if (!session.is_foreign()) {
    for (Column* marks : {table_.links, table_.successors, table_.priorities}) {
      files_.add({marks, static_cast<int32_t>(schema->size()), -1});
      schema->emplace_back();
    }
    files_.add({table_.checksums, 0, 0});
  }
  files_.schema = std::move(schema);
  chunk_rows_ = std::max<int64_t>(kChunkBytes / (files_.row_bytes + decoded_bytes + 8), 1);
}

IdRange Scanner::first_of(IdRange ids) const {
  return {ids.start, ids.start + rows_within(table_, session_.window(), ids, kChunkBytes)};
}

std::optional<Key> Scanner::key_of_leaf(size_t leaf) const {
  if (leaf >= table_.leaves.size()) return std::nullopt;
  return key_of(*table_.schema, table_.leaves[leaf].entry);
}

std::string Scanner::name_of_leaf(size_t leaf) const {
  if (const std::optional<Key> key = key_of_leaf(leaf)) return quote_key(*key);
  return quote(format::join(format::kStoreFolder, kMarkFiles.at(leaf - table_.leaves.size())));
}

std::vector<Problem> Scanner::file_problems(const Window& window) const {
  std::vector<Problem> problems;
  for (size_t leaf = 0; leaf < files_.leaves.size(); ++leaf) {
    try {
      files_.leaves[leaf].column->data(window.extent());
    } catch (const CorruptError& error) {
      problems.push_back({error.what(), key_of_leaf(leaf)});
    }
  }
  return problems;
}

Chunk Scanner::read(IdRange ids, const Reading* as_of) const {
  os::before_long_work();
  os::check_interrupt();
  Chunk chunk{ids, allocate_batch(files_, ids.size())};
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
  chunk.batch.columns.resize(table_.schema->size());
  chunk.batch.schema = table_.schema;
  return chunk;
}

bool Scanner::try_read(const Reading& reading, Chunk& chunk) const {
  const auto [first, stop] = chunk.ids;
  const Window& window = reading.window();
  const IdRange copied{std::clamp(window.tail, first, stop), std::clamp(window.head, first, stop)};
  Flags is_bad(files_.leaves.size(), std::vector<bool>(stop - first));
  os::step("scan: before copying");
  for (size_t i = 0; i < is_bad.size(); ++i) {
    const Selection::Leaf& leaf = files_.leaves[i];
    copy_run(*leaf.column, window, copied, first, chunk.batch.columns[leaf.position].get(),
             is_bad[i]);
  }
  const auto note_evictions = [&] {
    // With fewer rows than asked for, a writer's recovery has dropped the newest.
    chunk.first_live = copied.stop < stop
                           ? stop
                           : std::clamp(reading.state().tail_after_reading(), copied.start, stop);
    chunk.rows_checked =
        std::clamp(reading.flushed_head(), chunk.first_live, stop) - chunk.first_live;
  };
  note_evictions();
  std::vector<int64_t> ids(stop - first);
  std::iota(ids.begin(), ids.end(), first);
  if (!reading.finish(files_, ids, chunk.batch)) return false;

  compare_checksums(chunk, is_bad);
  read_marks(window, is_bad, chunk);
  if (table_.has_encoded) read_pieces(reading, ids, chunk, is_bad);
  note_evictions();
  sum_up(is_bad, chunk);
  return true;
}

void Scanner::compare_checksums(const Chunk& chunk, Flags& is_bad) const {
  const int64_t live = chunk.first_live - chunk.ids.start;
  const auto* stored = reinterpret_cast<const format::RowChecksum*>(chunk.batch.columns[0].get());
  std::vector<format::RowChecksum> computed(chunk.rows_checked);
  for (size_t leaf = 0; leaf < table_.checked.size(); ++leaf) {
    const int64_t width = table_.checked[leaf]->row_bytes();
    format::checksum_rows(chunk.batch.columns[files_.leaves[leaf].position].get() + live * width,
                          width, chunk.first_live, chunk.rows_checked, computed.data(), 1);
    for (int64_t i = live; i < live + chunk.rows_checked; ++i) {
      if (is_bad.back()[i] || computed[i - live] != stored[i * table_.checked.size() + leaf])
        is_bad[leaf][i] = true;
    }
  }
}

// Replaces the references in the batch with what they stand for.
void Scanner::read_pieces(const Reading& reading, std::span<const int64_t> ids, Chunk& chunk,
                          Flags& is_bad) const {
  std::vector<bool> is_wanted(ids.size());
  std::fill(is_wanted.begin() + (chunk.first_live - chunk.ids.start), is_wanted.end(), true);
  std::vector<References> columns;
  for (size_t i = 0; i < table_.leaves.size(); ++i) {
    const Selection::Leaf& leaf = table_.leaves[i];
    if (leaf.coding == nullptr) continue;
    columns.push_back({&leaf, std::move(chunk.batch.columns[leaf.position])});
    if (pieces_ == Pieces::decode)
      chunk.batch.columns[leaf.position] = allocate_bytes(chunk.batch.rows * leaf.dense_bytes());
    for (size_t row = 0; row < ids.size(); ++row)
      is_wanted[row] = is_wanted[row] && !is_bad[i][row];
  }
  for (const LostPiece& lost :
       unpack(session_, reading.state(),
              {columns, ids, is_wanted, true, pieces_ == Pieces::decode ? &chunk.batch : nullptr}))
    is_bad[lost.leaf - table_.leaves.data()][lost.id - chunk.ids.start] = true;
}

// Priorities and successors change under readers, so each is read again, by one load.
void Scanner::read_marks(const Window& window, const Flags& is_bad, Chunk& chunk) const {
  const size_t marks = table_.leaves.size();
  const auto has_file = [&](Mark mark) {
    return !session_.is_foreign() &&
           files_.leaves[marks + mark].column->readable_slots(window.extent()) == window.extent();
  };
  chunk.priorities.assign(chunk.ids.size(), largest_priority(session_.state()));
  if (!session_.is_foreign())
    chunk.links = chunk.batch.columns[files_.leaves[marks + kLinks].position];
  if (chunk.first_live == chunk.ids.stop) return;
  std::optional<PriorityReader> priorities;
  if (session_.is_foreign() || has_file(kPriorities)) priorities.emplace(session_, window);
  std::optional<Trail> trail;
  if (has_file(kLinks) && has_file(kSuccessors)) trail.emplace(session_, window);

  std::vector<std::pair<int64_t, Damage>> found;  // with the oldest row that it rests on
  for (int64_t id = chunk.first_live; id < chunk.ids.stop; ++id) {
    const int64_t row = id - chunk.ids.start;
    if (const std::optional<float> priority = priorities ? priorities->stored(id) : std::nullopt) {
      chunk.priorities[row] = *priority;
    } else if (priorities) {
      found.push_back({id, {marks + kPriorities, {id, id + 1}}});
    }
    if (!chunk.links) continue;
    Link& link = reinterpret_cast<Link*>(chunk.links.get())[row];
    if (is_bad[marks + kLinks][row]) {
      link = {id, kNoRow, 0, 0, 1, 1};  // a salvage keeps the row, by itself
    } else if (trail) {
      if (trail->successor(id) == format::end_mark(id)) link.is_last = 1;
      if (link.previous >= window.tail && link.previous < id - 1 &&
          trail->successor(link.previous) != id)
        found.push_back({link.previous, {marks + kSuccessors, {id, id + 1}}});
    }
  }
  const int64_t tail = session_.state().tail_after_reading();
  for (const auto& [oldest, damage] : found) {
    if (oldest >= tail) chunk.damaged_marks.push_back(damage);
  }
}

// A recovery keeps only rows that are in every file, and a salvage all whose keys are whole.
void Scanner::sum_up(const Flags& is_bad, Chunk& chunk) const {
  const int64_t live = chunk.first_live - chunk.ids.start;
  chunk.is_whole.assign(chunk.ids.size(), true);
  std::fill_n(chunk.is_whole.begin(), live, false);
  for (size_t leaf = 0; leaf < std::min(is_bad.size(), table_.leaves.size() + kMarkFiles.size());
       ++leaf) {
    std::vector<IdRange> damaged;
    for (int64_t i = live; i < chunk.ids.size(); ++i) {
      if (!is_bad[leaf][i]) continue;
      if (leaf < table_.leaves.size() || !session_.options.salvage) chunk.is_whole[i] = false;
      extend_ranges(damaged, {chunk.ids.start + i, chunk.ids.start + i + 1});
    }
    for (const IdRange& range : damaged) chunk.damage.push_back({leaf, range});
  }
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
