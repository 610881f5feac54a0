// Episodes of a stock directory or a TorchRL checkpoint, which has no links of its own.
#pragma once

#include <vector>

#include "store/episodes/streams.h"
#include "store/ring/ring.h"

namespace tdstore::core {

// By slot, as in a store's files.
struct ForeignLinks {
  std::vector<Link> links;
  std::vector<int64_t> successors;
};

// Scans the rows, oldest first, as one stream.
ForeignLinks link_foreign_rows(Ring& ring, const EpisodeRule& rule);

}  // namespace tdstore::core
