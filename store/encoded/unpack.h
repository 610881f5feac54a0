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

struct Unpack {
  std::span<const References> columns;
  std::span<const int64_t> ids;
  // The rows whose references are known to be whole. Other rows come out empty or unset.
  const std::vector<bool>& is_wanted;
  bool checks_hashes = false;
  // Has the dense columns allocated, and receives the others. May be null.
  Batch* out = nullptr;
};

struct LostPiece {
  const Selection::Leaf* leaf;
  int64_t id;
  int64_t segment;
};

// A piece that cannot be read is damaged only if its row is still whole afterwards. Likewise, the
// bytes of a row that was evicted meanwhile may be wrong.
std::vector<LostPiece> unpack(Segments& segments, Paging& paging, const Reading& reading,
                              const Unpack& job);

}  // namespace tdstore::core
