#include "store/late/late_table.h"

#include <fmt/ranges.h>

#include <cstring>
#include <numeric>

#include "format/checksum.h"
#include "format/file_names.h"
#include "format/text.h"
#include "store/encoded/compression.h"
#include "store/encoded/encoded.h"
#include "store/memory/buffer_pool.h"
#include "store/os/faults.h"
#include "store/os/racy_reads.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

std::string stamps_file(int32_t table) { return format::late_prefix(table) + "filled"; }
std::string checksums_file(int32_t table) { return format::late_prefix(table) + "checksums"; }

// A declaration that was cut short leaves only files of zeros, and nothing is lost with those.
void check_not_in_the_way(const Home& home, const std::string& path) {
  const std::optional<os::Status> status = home.root.status(path, false);
  if (!status) return;
  bool is_litter = status->is_file;
  std::vector<char> chunk(std::min<int64_t>(status->size, 1 << 20));
  for (int64_t at = 0; is_litter && at < status->size; at += std::ssize(chunk)) {
    home.root.open_file(path).read(at, chunk.data(), std::ssize(chunk));
    is_litter = std::ranges::count(chunk, 0) == std::ssize(chunk);
  }
  if (!is_litter) {
    throw IoError(EEXIST, fmt::format("{} is in the way of a late key; move it",
                                      quote(home.root.path_of(path))));
  }
}

// The places in `ids` of the rows to fill, in the order of their ids. Of equal ids the first wins.
std::vector<size_t> rows_to_fill(std::span<const int64_t> ids, const Window& window,
                                 const Stamps::Rows& stamps) {
  std::vector<size_t> chosen;
  for (size_t i = 0; i < ids.size(); ++i) {
    check_id_given_out(window, ids[i]);
    if (ids[i] >= window.tail && !stamps.has(ids[i], true)) chosen.push_back(i);
  }
  const auto id_of = [&](size_t i) { return ids[i]; };
  if (!std::ranges::is_sorted(chosen, {}, id_of))
    std::ranges::sort(chosen, {}, [&](size_t i) { return std::pair(ids[i], i); });
  chosen.erase(std::ranges::unique(chosen, {}, id_of).begin(), chosen.end());
  return chosen;
}

}  // namespace

// The pieces of one fill's ragged and value keys.
class LateTable::Pieces {
 public:
  // It borrows `rows`. Throws SchemaError for a row that is past the limit of size.
  Pieces(const WholeTable& table, const Rows& rows)
      : table_(table), rows_(rows), pieces_(table.leaves.size()) {
    if (!table.has_encoded) return;
    std::vector<int64_t> row_bytes(rows.count);
    for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
      const format::Coding* coding = table.leaves[leaf].coding;
      const std::byte* next = rows.columns[leaf];
      for (int64_t i = 0; coding != nullptr && i < rows.count * coding->pieces; ++i) {
        const int64_t bytes = coding->bytes_of(rows.sizes_of(leaf, *coding, i), 1);
        row_bytes[i / coding->pieces] += bytes;
        if (row_bytes[i / coding->pieces] > format::kMaxEncodedRowBytes) {
          fail<SchemaError>(
              "with {}, the late keys of row {} of the batch pass the limit of {} bytes; split "
              "them between two calls of add_late_keys()",
              quote_key(key_of(*table.schema, table.leaves[leaf].entry)), i / coding->pieces,
              format::kMaxEncodedRowBytes);
        }
        if (bytes >= os::kLongWorkBytes) os::before_long_work();
        std::vector<std::byte> uncompressed;
        pieces_[leaf].push_back(
            encode_piece({std::exchange(next, next + bytes), static_cast<size_t>(bytes)}, *coding,
                         uncompressed));
      }
    }
  }

  // Gives the writer the pieces of row `index` of the batch, and puts references to them in `slot`.
  void write(LateSegments::Writer& writer, size_t index, int64_t id, int64_t slot) const {
    writer.begin_row(id);
    for (size_t leaf = 0; leaf < pieces_.size(); ++leaf) {
      if (pieces_[leaf].empty()) continue;
      const format::Coding& coding = *table_.leaves[leaf].coding;
      Column& column = *table_.leaves[leaf].column;
      std::byte* out = column.data(slot + 1) + slot * column.row_bytes();
      const auto first = static_cast<int64_t>(index) * coding.pieces;
      for (int64_t i = first; i < first + coding.pieces; ++i, out += coding.reference_bytes()) {
        const Place place = writer.add(pieces_[leaf][i]);
        const format::Reference reference{static_cast<uint32_t>(id - place.segment),
                                          static_cast<uint32_t>(place.offset),
                                          static_cast<uint32_t>(place.size), 0, place.hash};
        std::memcpy(out, &reference, sizeof(reference));
        std::memcpy(out + sizeof(reference), rows_.sizes_of(leaf, coding, i),
                    coding.rank * sizeof(int64_t));
      }
    }
  }

 private:
  const WholeTable& table_;
  const Rows& rows_;
  std::vector<std::vector<StoredPiece>> pieces_;  // by leaf
};

LateTable::LateTable(Ring& ring, int32_t number)
    : ring_(ring),
      number_(number),
      keys_(ring.table_or_fail().late_table(number)),
      table_(keys_.whole()),
      stamps_(ring, stamps_file(number)),
      segments_(ring, number) {
  for (const Selection::Leaf& leaf : table_.leaves)
    columns_.emplace_back(ring, column_path(*table_.schema, leaf.entry, leaf.entry, number),
                          *leaf.column);
  columns_.emplace_back(ring, checksums_file(number), sizeof(uint64_t));
}

void LateTable::create(Ring& ring, int32_t number, const Schema& schema) {
  for (size_t i = 1; i < schema.size(); ++i) {
    if (!schema[i].is_group && !schema[i].is_encoded())
      check_not_in_the_way(ring.home(), column_path(schema, i, i));
  }
  for (size_t i = 1; i < schema.size(); ++i) {
    // Stock tensordict needs the folder of each group, even if it sees no key there.
    const bool is_group = schema[i].is_group;
    SlotFile::create_at(
        ring,
        is_group ? format::join(format::relative_path(key_of(schema, i)), format::kMetaFile)
                 : column_path(schema, i, i, number),
        is_group ? 0 : column_row_bytes(schema[i]));
  }
  SlotFile::create(ring, checksums_file(number), sizeof(uint64_t));
  Stamps::create(ring, stamps_file(number));
}

std::string LateTable::names() const {
  std::vector<std::string> names;
  names.reserve(table_.leaves.size());
  for (const Selection::Leaf& leaf : table_.leaves)
    names.push_back(quote(key_of(*table_.schema, leaf.entry).to_string()));
  return fmt::format("{}", fmt::join(names, " and "));
}

// One hash covers all the keys, so that no power loss can pair the values of two attempts.
uint64_t LateTable::checksum_of(int64_t id, int64_t slot, int64_t slots) const {
  uint64_t hash = format::row_seed(id);
  for (const Selection::Leaf& leaf : table_.leaves) {
    const int64_t width = leaf.column->row_bytes();
    hash = format::checksum(leaf.column->data(slots) + slot * width, width, hash);
  }
  return hash;
}

// Filling:
//  1. Hash the pieces, without a lock.
//  2. Take the write mutex, and leave out the rows that are evicted or filled: the first fill wins.
//  3. Write the pieces, the values and the checksums. No reader looks at them yet.
//  4. Put the ids in the row log.
//  5. Set each stamp. After a death here, each row is filled or is not.
//  6. Mark the row log done, and wake the consumers.
std::vector<bool> LateTable::fill(std::span<const int64_t> ids, const Rows& rows,
                                  const std::function<void()>& count_change) {
  if (static_cast<double>(rows.count) * static_cast<double>(table_.row_bytes) >= os::kLongWorkBytes)
    os::before_long_work();
  const Pieces pieces(table_, rows);

  const Held writers = ring_.begin_write();
  const Window window = ring_.window();
  const int64_t slots = window.extent();
  reserve(slots);
  const Stamps::Rows stamps(stamps_, window);
  const std::vector<size_t> chosen = rows_to_fill(ids, window, stamps);
  std::vector<bool> is_filled(ids.size());
  if (chosen.empty()) return is_filled;

  auto* checksums = reinterpret_cast<uint64_t*>(columns_.back().column().data(slots));
  const format::LiveSlots slot_of(window);
  LateSegments::Writer writer(segments_);
  std::vector<int64_t> filled;
  for (const size_t i : chosen) {
    const int64_t id = filled.emplace_back(ids[i]);
    if (table_.has_encoded) pieces.write(writer, i, id, slot_of(id));
    for (size_t leaf = 0; leaf < table_.leaves.size(); ++leaf) {
      Column& column = *table_.leaves[leaf].column;
      if (table_.leaves[leaf].coding == nullptr)
        column.write(slot_of(id), rows.columns[leaf] + i * column.row_bytes(), 1);
    }
    os::step("fill: before a checksum");
    checksums[slot_of(id)] = checksum_of(id, slot_of(id), slots);
    is_filled[i] = true;
  }
  writer.finish();

  const auto set_stamps = [&](size_t first, size_t stop) {
    count_change();
    for (const int64_t id : std::span(filled).subspan(first, stop - first)) {
      os::step("fill: before a stamp");
      stamps.set(id, true);
    }
    count_change();
    os::step("fill: before the row log is done");
  };
  ring_.log_stamps(filled, window, std::cref(set_stamps));
  return is_filled;
}

void LateTable::copy_encoded(const Reading& reading, const Selection& selection,
                             std::span<const int64_t> ids, Batch& out) {
  if (table_.has_encoded)
    copy_encoded_keys(ring_, segments_, number_, reading, selection, ids, out, nullptr);
}

std::vector<int64_t> LateTable::check(const Reading& reading, IdRange ids,
                                      std::vector<int64_t>& damaged) {
  const Window& window = reading.window();
  const format::LiveSlots slot_of(window);
  const Stamps::Rows stamps(stamps_, window);
  int64_t slots = window.extent();
  for (SlotFile& file : columns_) slots = file.column().readable_slots(slots);

  std::vector<int64_t> sound;
  std::vector<int64_t> bad;
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    const std::optional<bool> flag = stamps.flag(id);
    if (flag == false) continue;
    const os::RacyReads racy;
    const bool is_sound =
        flag && slot_of(id) < slots &&
        checksum_of(id, slot_of(id), slots) ==
            reinterpret_cast<uint64_t*>(columns_.back().column().data(slots))[slot_of(id)];
    (is_sound ? sound : bad).push_back(id);
  }

  std::vector<References> columns;
  for (const Selection::Leaf& leaf : table_.leaves) {
    if (leaf.coding == nullptr || sound.empty()) continue;
    const int64_t width = leaf.column->row_bytes();
    std::byte* out =
        columns.emplace_back(References{&leaf, allocate_bytes(std::ssize(sound) * width)})
            .rows.get();
    const os::RacyReads racy;
    for (size_t i = 0; i < sound.size() && width > 0; ++i)
      std::memcpy(out + i * width, leaf.column->data(slots) + slot_of(sound[i]) * width, width);
  }
  std::vector<bool> is_wanted(sound.size(), true);
  std::fill_n(is_wanted.begin(),
              std::ranges::lower_bound(sound, reading.oldest_whole()) - sound.begin(), false);
  for (const LostPiece& lost :
       unpack(segments_, ring_.paging(), reading, {columns, sound, is_wanted, true}))
    bad.push_back(lost.id);

  std::ranges::sort(bad);
  const int64_t oldest_whole = reading.oldest_whole();
  std::unique_copy(std::ranges::lower_bound(bad, oldest_whole), bad.end(),
                   std::back_inserter(damaged));
  std::erase_if(
      sound, [&](int64_t id) { return id < oldest_whole || std::ranges::binary_search(bad, id); });
  return sound;
}

void LateTable::check_files() {
  stamps_.file().check();
  for (SlotFile& file : columns_) file.check();
}

std::vector<std::string> LateTable::paths() {
  std::vector<std::string> found{stamps_.file().path()};
  for (SlotFile& file : columns_) {
    if (file.column().row_bytes() > 0) found.push_back(file.path());
  }
  for (const int64_t segment : segments_.list({0, format::kMaxRows}))
    found.push_back(format::join(format::kStoreFolder, segments_.file_name(segment)));
  return found;
}

void LateTable::reserve(int64_t slots) {
  stamps_.file().reserve(slots);
  for (SlotFile& file : columns_) file.reserve(slots);
}

// The checksum goes too, since after a recovery it may be that of an earlier row with the same id.
void LateTable::write_zeros(const NewRows& added) {
  for (SlotFile& file : columns_)
    file.column().write_round(added.first_slot, nullptr, added.ids().size());
}

void LateTable::for_each_file(const std::function<void(const os::File&)>& use) {
  for (SlotFile& file : columns_) file.column().with_file(use);
  if (table_.has_encoded) segments_.for_each_file(use, {0, format::kMaxRows});
  stamps_.file().column().with_file(use);
}

void LateTable::touch_files() {
  for (SlotFile& file : columns_) file.touch();
  stamps_.file().touch();
}

int64_t LateTable::find_torn_fills(const Window& window) {
  constexpr int64_t kChunkRows = 1 << 12;
  const Reading reading(ring_, window);
  for (int64_t id = window.tail; id < window.head; id += kChunkRows) {
    check(reading, {id, std::min(id + kChunkRows, window.head)}, torn_);
    os::check_interrupt();
  }
  return std::ssize(torn_);
}

void LateTable::repair(const Window& window) {
  stamps_.file().repair(window);
  for (SlotFile& file : columns_) file.repair(window);
  const Stamps::Rows stamps(stamps_, window);
  for (const int64_t id : torn_) stamps.erase(id);
  for (int64_t id = window.tail; id < window.head; ++id) {
    if (stamps.has(id, true)) continue;
    for (SlotFile& file : columns_) file.column().write_round(window.slot(id), nullptr, 1);
  }
  for_each_file([&](const os::File& file) { ring_.sync(file); });
}

}  // namespace tdstore::core
