// A store's meta.json files. They are derived, and only stock tensordict reads them.
#pragma once

#include <string>
#include <vector>

#include "store/ring/ring.h"

namespace tdstore::core {

// Rewrites those that are out of date. With `sync`, all are durable on return. The caller holds the
// flush mutex, or is alone.
void write_stock_meta(Ring& ring, const Window& window, bool sync);
// The same for a store that has no ring yet. `scratch` is its .tdstore/, and `schema` may be null.
void write_stock_meta(const os::Directory& root, const os::Directory& scratch, const Schema* schema,
                      const Window& window, bool sync);

// The paths of those that do not describe `window`.
std::vector<std::string> find_wrong_stock_meta(Ring& ring, const Window& window);

}  // namespace tdstore::core
