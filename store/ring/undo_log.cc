#include "store/ring/undo_log.h"

#include <algorithm>
#include <ranges>

namespace tdstore::core {
namespace {

using format::UndoHeader;
using format::UndoIndex;

struct Record {
  int64_t offset;
  UndoIndex index;
};

// Stops early at anything that is not a record, because a writer may be reusing the file.
std::vector<Record> read_indexes(const os::File& log, UndoLog::Range& range) {
  std::vector<Record> records;
  const int64_t end = std::min(range.end, log.status().size);
  for (range.end = range.begin; range.end < end;) {
    UndoHeader header;
    log.read(range.end, &header, sizeof(header));
    const std::optional<int64_t> size = header.index_bytes(end - range.end);
    if (!size) break;
    std::vector<std::byte> bytes(*size);
    log.read(range.end, bytes.data(), *size);
    std::optional<UndoIndex> index = format::parse_undo_index(bytes);
    if (!index || index->record_bytes() != header.bytes) break;
    records.push_back({range.end, std::move(*index)});
    range.end += header.bytes;
  }
  return records;
}

// Empty if the checksum fails.
std::vector<std::byte> read_whole(const os::File& log, const Record& record, const Commit& commit) {
  std::vector<std::byte> bytes(record.index.record_bytes());
  log.read(record.offset, bytes.data(), std::ssize(bytes));
  const auto* header = reinterpret_cast<const UndoHeader*>(bytes.data());
  if (header->checksum != format::undo_checksum(bytes, commit, record.offset)) bytes.clear();
  return bytes;
}

Column* column_of(const WholeTable& table, int64_t entry) {
  if (entry == 0) return table.checksums;
  if (entry < 0 || entry >= std::ssize(table.leaf_of_entry) || table.leaf_of_entry[entry] < 0)
    return nullptr;
  return table.leaves[table.leaf_of_entry[entry]].column;
}

}  // namespace

UndoLog::UndoLog(const Home& home) : home_(home) {
  if (home.is_foreign()) return;
  file_ = home.options.salvage ? home.folder.find_file(format::kUndoFile)
                               : home.folder.open_file(format::kUndoFile, home.options.writable);
}

void UndoLog::write(int64_t offset, std::span<std::byte> record, const UndoIndex& index,
                    const Commit& commit) const {
  format::seal_undo_record(record, index, commit, offset);
  if (const int64_t lacking = offset + std::ssize(record) - file_.status().size; lacking > 0)
    home_.require_space(static_cast<double>(lacking));
  file_.write(offset, record.data(), std::ssize(record));
}

bool UndoLog::lay_over(const Range wanted, std::span<const int64_t> ids,
                       std::span<const CopiedColumn> columns) const {
  Range found = wanted;
  const std::vector<Record> records = read_indexes(file_, found);
  if (found.end != wanted.end) return false;
  std::vector<std::pair<int64_t, size_t>> copies;
  copies.reserve(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) copies.emplace_back(ids[i], i);
  std::ranges::sort(copies);
  std::map<int64_t, CopiedColumn> by_entry;
  for (const CopiedColumn& column : columns) by_entry.emplace(column.entry, column);
  for (const Record& record : std::views::reverse(records)) {
    const std::vector<int64_t>& saved_ids = record.index.ids;
    for (int64_t row = 0; row < std::ssize(saved_ids); ++row) {
      for (const auto& [id, i] : std::ranges::equal_range(copies, saved_ids[row], {},
                                                          &std::pair<int64_t, size_t>::first)) {
        int64_t offset = record.offset + record.index.index_bytes();
        for (const format::UndoColumn& saved : record.index.columns) {
          if (const auto copy = by_entry.find(saved.entry); copy != by_entry.end()) {
            if (copy->second.row_bytes != saved.row_bytes) return false;
            file_.read(offset + row * saved.row_bytes, copy->second.rows + i * saved.row_bytes,
                       saved.row_bytes);
          }
          offset += saved.row_bytes * std::ssize(saved_ids);
        }
      }
    }
  }
  return true;
}

int64_t UndoLog::end_of_whole_records(const Commit& commit, Range range) const {
  if (!file_) return range.begin;
  for (const Record& record : read_indexes(file_, range)) {
    if (read_whole(file_, record, commit).empty()) return record.offset;
  }
  return range.end;
}

void UndoLog::roll_back(const WholeTable& table, const Commit& commit, const Range range,
                        const Window& window, bool with_scratch) const {
  const auto is_wanted = [&](const Column* column) {
    return with_scratch || !column->is_scratch();
  };
  // A short file must be found before any other file is changed.
  for (Column* column : table.columns) {
    if (is_wanted(column)) column->data(window.extent());
  }
  Range found = range;
  const std::vector<Record> records = read_indexes(file_, found);
  if (found.end != range.end) fail_damaged();
  for (const Record& record : std::views::reverse(records)) {
    const std::vector<std::byte> bytes = read_whole(file_, record, commit);
    if (bytes.empty()) fail_damaged();
    const std::byte* row = bytes.data() + record.index.index_bytes();
    for (const format::UndoColumn& saved : record.index.columns) {
      Column* column = column_of(table, saved.entry);
      if (column == nullptr || column->row_bytes() != saved.row_bytes) fail_damaged();
      for (const int64_t id : record.index.ids) {
        if (id >= window.tail && id < window.head && is_wanted(column))
          column->write(window.slot(id), row, 1);
        row += saved.row_bytes;
      }
      os::step("roll back: after a column");
    }
  }
}

void UndoLog::fail_damaged() const {
  fail<CorruptError>(
      "{} is damaged, so an interrupted update cannot be undone; `tdstore recover` saves the "
      "flushed rows",
      quote(file_.path()));
}

}  // namespace tdstore::core
