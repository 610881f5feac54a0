// From references to the rows that they stand for.
#pragma once

#include <span>
#include <vector>

#include "store/encoded/segments.h"

namespace tdstore::core {

// One key's references for some rows, copied out of the ring.
struct References {
  const Selection::Leaf* leaf;
  Bytes rows;
};

// The compressed pieces that one read has decoded, and where it has put them. Windows overlap and
// rows share frames, so a read may need a piece many times, and copying is quicker than decoding.
class DecodedPieces {
 public:
  struct Decoded {
    int64_t segment = 0;
    int64_t offset = 0;
    int64_t bytes = 0;
    const std::byte* out = nullptr;  // null in an entry that is free
  };

  // Makes room for this many more pieces.
  void reserve(size_t more);
  // Returns where the piece first went. That is `piece.out` if it has not been noted before.
  const std::byte* note(const Decoded& piece);
  void clear() { *this = {}; }

 private:
  std::vector<Decoded> entries_;  // a hash table with linear probing
  size_t used_ = 0;
};

struct Unpack {
  std::span<const References> columns;
  std::span<const int64_t> ids;
  // The rows whose references are known to be whole. Other rows come out empty or unset.
  const std::vector<bool>& is_wanted;
  bool checks_hashes = false;
  // Has the dense columns allocated, and receives the others. May be null.
  Batch* out = nullptr;
  // For a batch that several jobs fill. May be null.
  DecodedPieces* decoded = nullptr;
};

struct LostPiece {
  const Selection::Leaf* leaf;
  int64_t id;
  int64_t segment;
};

// A piece that cannot be read is damaged only if its row is still whole afterwards. Likewise, the
// bytes of a row that was evicted meanwhile may be wrong.
std::vector<LostPiece> unpack(SegmentReader& segments, Paging& paging, const Reading& reading,
                              const Unpack& job);

}  // namespace tdstore::core
