// Pieces in their stored form, which is how they go from one store to another: a piece is encoded
// once, when it is first written.
#pragma once

#include <span>
#include <vector>

#include "store/encoded/unpack.h"
#include "store/schema/match.h"

namespace tdstore::core {

// One key's pieces for some rows. It owns their bytes.
struct StoredColumn {
  std::vector<StoredPiece> pieces{};
  std::vector<int64_t> sizes{};
  Bytes memory{};
};

// Copies the pieces of the job's columns to `out`, and checks the hashes of the copies. It returns
// what unpack() does. The ids must be consecutive.
std::vector<LostPiece> copy_stored(Segments& segments, Paging& paging, const Reading& reading,
                                   const Unpack& job, std::vector<StoredColumn>& out);

}  // namespace tdstore::core
