// Episodes of a stock directory or a TorchRL checkpoint, which has no links of its own.
#pragma once

#include <vector>

#include "store/session/session.h"

namespace tdstore::core {

// By slot, as in a store's files.
struct ForeignLinks {
  std::vector<Link> links;
  std::vector<int64_t> successors;
};

// The first call scans the rows, oldest first, as one stream. Thread-safe.
const ForeignLinks& foreign_links(Session& session);

}  // namespace tdstore::core
