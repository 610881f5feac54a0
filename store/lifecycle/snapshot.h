// Copying a store's rows to a new store at another path.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

// One point in time, with the same ids.
RowReport snapshot(Session& source, const Path& destination, const CopyOptions& options);

// The whole rows of a damaged store, with new ids. `source` is attached for salvage.
RowReport salvage(Session& source, const Path& destination, const CopyOptions& options);

}  // namespace tdstore::core
