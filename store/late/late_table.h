// The files of one table of late keys, and the protocol of a fill.
#pragma once

#include <deque>

#include "store/late/late_segments.h"
#include "store/ring/part.h"
#include "store/ring/stamps.h"

namespace tdstore::core {

// A row is filled if its stamp has the flag. Filled bytes never change while their row is live, so
// a fill needs no undo record and no sync. Thread-safe, except where a call names a mutex.
class LateTable {
 public:
  class Filled;

  LateTable(Ring& ring, int32_t number);
  // Makes the files of a table that the manifest is about to name, or whose store is about to get
  // its schema. Throws IoError if a file of the user's is in the way.
  static void create(Ring& ring, int32_t number, const Schema& schema);

  Table& keys() const { return keys_; }
  std::string names() const;  // of the keys, for a message

  // The result is true where this call filled the row. Throws OutOfRangeError.
  std::vector<bool> fill(std::span<const int64_t> ids, const Rows& rows,
                         const std::function<void()>& count_change);
  // Does for this table's encoded keys what Reading::copy does for the dense ones.
  void copy_encoded(const Reading& reading, const Selection& selection,
                    std::span<const int64_t> ids, Batch& out);

  // The filled rows among `ids`, which are in the reading's window. Those whose stamp, bytes or
  // checksum is damaged go to `damaged` instead. Rows that are no longer whole go to neither.
  std::vector<int64_t> check(const Reading& reading, IdRange ids, std::vector<int64_t>& damaged);
  // Throws CorruptError if a file is missing or short.
  void check_files();
  // The paths of all files, from the store's folder.
  std::vector<std::string> paths();

  // The caller of these three holds the write mutex.
  void reserve(int64_t slots);
  void write_zeros(const NewRows& added);  // which is what stock tensordict then sees
  void free_segments() { segments_.free_unused(); }

  void for_each_file(const std::function<void(const os::File&)>& use);
  void touch_files();
  Stamps& stamps() { return stamps_; }
  // A recovery finds the fills that a power loss has torn, and they count as absent from then on.
  int64_t find_torn_fills(const Window& window);
  bool is_torn(int64_t id) const { return std::ranges::binary_search(torn_, id); }
  void repair(const Window& window);  // erases them

 private:
  class Pieces;

  uint64_t checksum_of(int64_t id, int64_t slot, int64_t slots) const;

  Ring& ring_;
  const int32_t number_;
  Table& keys_;
  const WholeTable& table_;
  Stamps stamps_;
  std::deque<SlotFile> columns_;  // those of the leaves, and then the checksums
  LateSegments segments_;
  std::vector<int64_t> torn_;  // ascending
};

// Which of a window's rows are filled. An answer is right if its row is still whole afterwards.
class LateTable::Filled {
 public:
  Filled(LateTable& table, const Window& window)
      : rows_(table.stamps_, window),
        torn_(table.ring_.shows_own_recovery() ? std::span(table.torn_) : std::span<int64_t>()) {}

  bool has(int64_t id) const {
    return rows_.has(id, true) && (torn_.empty() || !std::ranges::binary_search(torn_, id));
  }

 private:
  Stamps::Rows rows_;
  std::span<const int64_t> torn_;
};

}  // namespace tdstore::core
