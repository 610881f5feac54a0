// A file with one item for each slot, which a store has only once it has declared a feature.
#pragma once

#include <string>

#include "store/ring/ring.h"

namespace tdstore::core {

// Thread-safe. Whoever calls create() or reserve() holds the write mutex.
class SlotFile {
 public:
  // The file is under .tdstore/.
  SlotFile(Ring& ring, std::string file_name, int64_t item_bytes);
  // For a late key's column, which its table owns. `path` starts at the store's folder.
  SlotFile(Ring& ring, std::string path, Column& column);

  // Makes the file durably, with zeros for each live row, in place of any that is there. No handle
  // may open it until the manifest names it, because a failed declaration is done again.
  static void create(Ring& ring, const std::string& file_name, int64_t item_bytes);
  static void create_at(Ring& ring, const std::string& path, int64_t item_bytes);

  const std::string& path() const { return path_; }
  Column& column() { return column_; }
  // Gives the first `slots` their disk blocks. Every append calls this before `tail` moves.
  void reserve(int64_t slots) {
    if (slots > reserved_) reserve_more(slots);
  }
  // Throws CorruptError unless the file has a slot for each live row.
  void check() { column_.data(ring_.window().extent()); }
  void sync();
  // For backup tools, since writes through a mapping often leave the file's time alone.
  void touch() { column_.with_file(&os::File::touch); }
  // A copy may have taken the file before it grew, or listed the folder before it was made.
  void repair(const Window& window);

 private:
  void reserve_more(int64_t slots);
  void allocate(int64_t slots);

  Ring& ring_;
  const std::string path_;
  const ColumnHome column_home_{ring_.home().path, &ring_.home().root,
                                ring_.home().options.writable, ring_.slots()};
  std::optional<Column> own_column_;
  Column& column_;
  int64_t reserved_ = 0;  // the slots that this handle knows to have blocks
};

}  // namespace tdstore::core
