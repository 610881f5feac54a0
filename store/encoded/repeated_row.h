// The one row that all the rows of a store get when an encoded key is added to it.
#pragma once

#include <vector>

#include "store/encoded/segments.h"
#include "store/schema/match.h"

namespace tdstore::core {

// The row's pieces are stored once for each segment's worth of rows, and those rows share them. So
// a ring goes on freeing its segments as it evicts.
class RepeatedRow {
 public:
  // It borrows one leaf of `example`. Throws SchemaError for a row that is past the limit of size.
  RepeatedRow(const Entry& entry, const Rows& example, size_t leaf);

  // Adds the pieces to the ends of segments in `folder`, which is the .tdstore/ of a draft of the
  // store at `home`. No writer may be using those segments.
  void write_pieces(const Home& home, const os::Directory& folder, const Window& window);
  // Afterwards, this gives the references of any row of that window.
  void write_references(int64_t id, std::byte* out) const;

 private:
  format::Coding coding_;
  const int64_t* sizes_;
  std::vector<StoredPiece> pieces_;
  std::vector<std::vector<std::byte>> compressed_;
  int64_t first_id_ = 0;
  int64_t rows_per_segment_ = 1;
  std::vector<int64_t> offsets_;  // of the first piece, in each segment
};

}  // namespace tdstore::core
