// Where rows lie in their episodes: the results of Store::shift and Store::locate.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include "tdstore/core/batch.h"

namespace tdstore::core {

struct Shifted {
  Shape shape;  // of both arrays
  Bytes ids;    // int64
  Bytes mask;   // bool: false where the id is only the nearest live step's
};

// Each has an int64 for each row.
struct Located {
  Bytes episodes;
  Bytes steps;
};

}  // namespace tdstore::core
