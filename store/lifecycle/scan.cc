#include "store/lifecycle/scan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "format/checksum.h"
#include "format/file_names.h"
#include "store/encoded/usage.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/gather.h"
#include "store/os/racy_reads.h"
#include "store/rows/driver.h"

namespace tdstore::core {
namespace {

constexpr int64_t kChunkBytes = int64_t{2} << 20;

// They follow the leaves in this order. Only those before kHidden are copied with the leaves.
enum Mark : uint8_t { kLinks, kSuccessors, kPriorities, kHidden };
constexpr std::array kMarkFiles{format::kLinksFile, format::kSuccessorsFile,
                                format::kPrioritiesFile, format::kHiddenFile};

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

// `pick` gives the chosen rows of an array of rows, which are of the given width.
template <class Pick>
void pick_columns(const Chunk& chunk, const WholeTable& table, Rows& rows, const Pick& pick) {
  const StoredColumn* next = chunk.stored.data();
  for (const Selection::Leaf& leaf : table.leaves) {
    if (leaf.coding == nullptr) {
      rows.columns.push_back(pick(chunk.batch.columns[leaf.position].get(), leaf.dense_bytes()));
      rows.sizes.push_back(nullptr);
      rows.stored.push_back(nullptr);
      continue;
    }
    const StoredColumn& column = *next++;
    const int64_t pieces = leaf.coding->pieces;
    rows.columns.push_back(nullptr);
    rows.sizes.push_back(reinterpret_cast<const int64_t*>(
        pick(column.sizes.data(), pieces * leaf.coding->rank * int64_t{sizeof(int64_t)})));
    rows.stored.push_back(reinterpret_cast<const StoredPiece*>(
        pick(column.pieces.data(), pieces * int64_t{sizeof(StoredPiece)})));
  }
}

}  // namespace

Rows Chunk::rows_of(const WholeTable& table, IdRange some) const {
  Rows rows{.count = some.size()};
  pick_columns(*this, table, rows, [&](const void* all, int64_t width) {
    return static_cast<const std::byte*>(all) + (some.start - ids.start) * width;
  });
  return rows;
}

Rows Chunk::rows_of(const WholeTable& table, std::span<const int64_t> some) const {
  Rows rows{.count = std::ssize(some)};
  if (const IdRange all{some.front(), some.back() + 1}; all.size() == rows.count)
    return rows_of(table, all);
  std::vector<GatherColumn> copies;
  pick_columns(*this, table, rows, [&](const void* all, int64_t width) {
    std::byte* out = rows.casts.emplace_back(allocate_bytes(rows.count * width)).get();
    if (width > 0) copies.push_back({static_cast<const std::byte*>(all), out, width});
    return out;
  });
  std::vector<int64_t> indices(some.size());
  std::ranges::transform(some, indices.begin(), [&](int64_t id) { return id - ids.start; });
  gather(copies, indices);
  return rows;
}

// Foreign rows have no links, and are linked as they are appended.
Marks Chunk::marks_of(IdRange some) const {
  const int64_t skipped = some.start - ids.start;
  return {.links = links ? reinterpret_cast<const Link*>(links.get()) + skipped : nullptr,
          .priorities = std::span(priorities).subspan(skipped, some.size())};
}

bool Chunk::has_damage_among(std::span<const int64_t> some) const {
  const auto is_wanted = [&](int64_t id) { return std::ranges::binary_search(some, id); };
  return (!damage.empty() &&
          std::ranges::any_of(some, [&](int64_t id) { return !is_whole[id - ids.start]; })) ||
         std::ranges::any_of(late, [&](const LateChunk& table) {
           return std::ranges::any_of(table.damaged, is_wanted);
         });
}

Scanner::Scanner(Session& session, Pieces pieces)
    : session_(session), table_(session.table_or_fail().whole()), pieces_(pieces) {
  auto schema = std::make_shared<Schema>(*table_.schema);
  int64_t decoded_bytes = 0;
  for (const Selection::Leaf& leaf : table_.leaves) {
    files_.add({leaf.column, leaf.position, leaf.entry});
    if (leaf.coding != nullptr) decoded_bytes += leaf.dense_bytes();
  }
  if (!session.home().is_foreign()) {
    for (Column* marks : {table_.links, table_.successors, table_.priorities}) {
      files_.add({marks, static_cast<int32_t>(schema->size()), -1});
      schema->emplace_back();
    }
    files_.add({table_.checksums, 0, 0});
  }
  files_.schema = std::move(schema);
  chunk_rows_ = std::max<int64_t>(kChunkBytes / (files_.row_bytes + decoded_bytes + 8), 1);
}

int64_t Scanner::end_of_chunk(IdRange ids) const {
  ids.stop = std::min(ids.stop, ids.start + chunk_rows_);
  const Window window = session_.window();
  for (int32_t number = 0; number < session_.late_keys().count(); ++number) {
    const WholeTable& late = session_.late_keys().table(number).keys().whole();
    ids.stop =
        ids.start + std::min({rows_within(late, window, ids, kChunkBytes),
                              kChunkBytes / (late.row_bytes + 1) + 1,
                              window.run_from(std::max(ids.start, window.base), format::kMaxRows)});
  }
  return ids.start + rows_within(table_, window, ids, kChunkBytes);
}

void Scanner::for_each_chunk(IdRange ids, const Reading* as_of, const Progress& progress,
                             const std::function<void(const Chunk&)>& visit) const {
  for (int64_t id = ids.start; id < ids.stop;) {
    const Chunk chunk = read({id, end_of_chunk({id, ids.stop})}, as_of);
    id = chunk.ids.stop;
    visit(chunk);
    if (progress) progress(id - ids.start, ids.size());
  }
}

void Scanner::refuse_damage(const Chunk& chunk) const {
  for (int32_t number = 0; number < std::ssize(chunk.late); ++number) {
    if (chunk.late[number].damaged.empty()) continue;
    fail<CorruptError>(
        "the fill of {} is damaged in row {} of {}; `tdstore recover` saves the rest",
        session_.late_keys().table(number).names(), chunk.late[number].damaged[0],
        session_.home().name());
  }
  if (chunk.damage.empty()) return;
  const Damage& first = chunk.damage.front();
  fail<CorruptError>("{} of {} is damaged in row {}; `tdstore recover` saves the whole rows",
                     name_of_leaf(first.leaf), session_.home().name(), first.ids.start);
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
  Chunk chunk =
      retry(session_, [&](const Reading& now, const Retries& /*retries*/) -> std::optional<Chunk> {
        Chunk attempt{ids, allocate_batch(files_, ids.size())};
        if (try_read(Reading(session_.ring(), as_of != nullptr ? as_of : &now), attempt))
          return attempt;
        if (as_of == nullptr) return std::nullopt;
        fail<BusyError>(
            "rows of {} were updated during the copy, which a read-only handle cannot prevent; "
            "open "
            "it with mode \"r+\"",
            session_.home().name());
      });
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
    std::byte* out = chunk.batch.columns[leaf.position].get();
    if (reading.is_lost(leaf)) {
      std::memset(out, 0, chunk.ids.size() * leaf.column->row_bytes());
    } else {
      copy_run(*leaf.column, window, copied, first, out, is_bad[i]);
    }
  }
  const auto note_evictions = [&] {
    // With fewer rows than asked for, a writer's recovery has dropped the newest.
    chunk.first_live =
        copied.stop < stop ? stop : std::clamp(reading.oldest_whole(), copied.start, stop);
    chunk.rows_checked =
        std::clamp(reading.flushed_head(), chunk.first_live, stop) - chunk.first_live;
  };
  note_evictions();
  std::vector<int64_t> ids(stop - first);
  std::iota(ids.begin(), ids.end(), first);
  if (!reading.undo_updates(files_, ids, chunk.batch)) return false;

  compare_checksums(chunk, is_bad);
  read_marks(reading, is_bad, chunk);
  if (table_.has_encoded) read_pieces(reading, ids, chunk, is_bad);
  if (!read_fills(reading, chunk)) return false;
  note_evictions();
  sum_up(is_bad, chunk);
  return true;
}

void Scanner::compare_checksums(const Chunk& chunk, Flags& is_bad) const {
  const int64_t live = chunk.first_live - chunk.ids.start;
  const auto* stored = reinterpret_cast<const format::RowChecksum*>(chunk.batch.columns[0].get());
  std::vector<format::RowChecksum> computed(chunk.rows_checked);
  for (size_t leaf = 0; leaf < table_.checked.size(); ++leaf) {
    if (table_.checked[leaf]->is_scratch()) continue;
    const int64_t width = table_.checked[leaf]->row_bytes();
    format::checksum_rows(chunk.batch.columns[files_.leaves[leaf].position].get() + live * width,
                          width, chunk.first_live, chunk.rows_checked, computed.data(), 1);
    for (int64_t i = live; i < live + chunk.rows_checked; ++i) {
      if (is_bad.back()[i] || computed[i - live] != stored[i * table_.checked.size() + leaf])
        is_bad[leaf][i] = true;
    }
  }
}

// Takes the references out of the batch, and follows them.
void Scanner::read_pieces(const Reading& reading, std::span<const int64_t> ids, Chunk& chunk,
                          Flags& is_bad) const {
  std::vector<bool> is_wanted(ids.size());
  std::fill(is_wanted.begin() + (chunk.first_live - chunk.ids.start), is_wanted.end(), true);
  std::vector<References> columns;
  for (size_t i = 0; i < table_.leaves.size(); ++i) {
    const Selection::Leaf& leaf = table_.leaves[i];
    if (leaf.coding == nullptr) continue;
    columns.push_back({&leaf, std::move(chunk.batch.columns[leaf.position])});
    for (size_t row = 0; row < ids.size(); ++row)
      is_wanted[row] = is_wanted[row] && !is_bad[i][row];
  }
  const Unpack job{columns, ids, is_wanted, true};
  Encoded& encoded = session_.encoded();
  for (const LostPiece& lost : pieces_ == Pieces::copy
                                   ? encoded.copy_stored(reading, job, chunk.stored)
                                   : encoded.check(reading, job))
    is_bad[lost.leaf - table_.leaves.data()][lost.id - chunk.ids.start] = true;
}

// Priorities, successors and stamps change under readers, so each is read again, by one load.
void Scanner::read_marks(const Reading& reading, const Flags& is_bad, Chunk& chunk) const {
  const size_t marks = table_.leaves.size();
  chunk.priorities.resize(chunk.ids.size());
  if (!session_.home().is_foreign())
    chunk.links = chunk.batch.columns[files_.leaves[marks + kLinks].position];
  const IdRange live{chunk.first_live, chunk.ids.stop};
  if (live.size() == 0) return;
  const int64_t skipped = live.start - chunk.ids.start;
  const auto note = [&](Mark mark, const std::vector<int64_t>& damaged) {
    for (const int64_t id : damaged) chunk.damaged_marks.push_back({marks + mark, {id, id + 1}});
  };
  note(kPriorities,
       session_.priorities().check(reading, live, std::span(chunk.priorities).subspan(skipped)));
  std::vector<int64_t> damaged_stamps;
  chunk.hidden = session_.hiding().list(reading, live, &damaged_stamps);
  note(kHidden, damaged_stamps);
  if (!chunk.links) return;
  const std::span links(reinterpret_cast<Link*>(chunk.links.get()) + skipped, live.size());
  note(kSuccessors, session_.episodes().check(reading, live, links, [&](int64_t id) {
    return is_bad[marks + kLinks][id - chunk.ids.start];
  }));
}

// After a power loss torn fills are expected, and are simply absent.
bool Scanner::read_fills(const Reading& reading, Chunk& chunk) const {
  const IdRange live{chunk.first_live, chunk.ids.stop};
  chunk.late.resize(pieces_ == Pieces::check_own ? 0 : session_.late_keys().count());
  for (int32_t number = 0; number < std::ssize(chunk.late) && live.size() > 0; ++number) {
    LateTable& table = session_.late_keys().table(number);
    LateChunk& late = chunk.late[number];
    late.ids = table.check(reading, live, late.damaged);
    if (session_.ring().shows_own_recovery()) late.damaged.clear();
    if (pieces_ != Pieces::copy || late.ids.empty()) continue;
    // A file that is short still has the rows that were found sound.
    const Window& window = reading.window();
    const Window some{window.capacity, window.base, late.ids.front(), late.ids.back() + 1};
    late.batch = allocate_batch(table.keys().whole(), std::ssize(late.ids));
    if (!session_.copy(Reading(session_.ring(), some), table.keys().whole(), late.ids, late.batch))
      return false;
  }
  return true;
}

// A recovery keeps only rows that are in every file, and a salvage all whose keys are whole.
void Scanner::sum_up(const Flags& is_bad, Chunk& chunk) const {
  const int64_t live = chunk.first_live - chunk.ids.start;
  chunk.is_whole.assign(chunk.ids.size(), true);
  std::fill_n(chunk.is_whole.begin(), live, false);
  for (size_t leaf = 0; leaf < std::min(is_bad.size(), table_.leaves.size() + kHidden); ++leaf) {
    std::vector<IdRange> damaged;
    for (int64_t i = live; i < chunk.ids.size(); ++i) {
      if (!is_bad[leaf][i]) continue;
      if (leaf < table_.leaves.size() || !session_.home().options.salvage)
        chunk.is_whole[i] = false;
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
