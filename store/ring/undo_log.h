// .tdstore/undo: the old bytes of every update since the last commit. It has three uses. A reader
// takes from it the bytes that changed during its read. The next holder of the flush mutex undoes
// the work of an updater that died. A recovery returns rows to how they were flushed.
#pragma once

#include <span>

#include "format/undo_record.h"
#include "store/ring/commit_file.h"
#include "store/schema/table.h"

namespace tdstore::core {

// Thread-safe. The run-time file says which records count.
class UndoLog {
 public:
  // Offsets in the file, at the edges of records.
  struct Range {
    int64_t begin = 0;
    int64_t end = 0;
  };
  // Rows that a reader has copied: row i of `rows` has the id ids[i].
  struct CopiedColumn {
    int32_t entry;
    int64_t row_bytes;
    std::byte* rows;
  };

  explicit UndoLog(const Home& home);

  // `record` has the old rows in place after room for the index, which this fills in.
  void write(int64_t offset, std::span<std::byte> record, const format::UndoIndex& index,
             const Commit& commit) const;
  // Lays the old bytes over the copies. Returns false if the range does not hold records.
  bool lay_over(Range range, std::span<const int64_t> ids,
                std::span<const CopiedColumn> columns) const;
  // Writes the old bytes of the rows in `window` back to their columns, newest record first. A
  // recovery, which erases the scratch keys, does without them.
  void roll_back(const WholeTable& table, const Commit& commit, Range range, const Window& window,
                 bool with_scratch) const;
  // Where the records that follow `commit`, and whose checksums hold, come to an end.
  int64_t end_of_whole_records(const Commit& commit, Range range) const;

  const os::File& file() const { return file_; }
  [[noreturn]] void fail_damaged() const;

 private:
  const Home& home_;
  os::File file_;  // a salvage does without
};

}  // namespace tdstore::core
