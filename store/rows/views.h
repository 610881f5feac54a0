// Zero-copy reads. Each view of a store has private mappings of its own.
#pragma once

#include <vector>

#include "store/rows/session.h"

namespace tdstore::core {

Batch view(Session& session, const Slice& positions, const Keys& keys);
std::vector<Batch> segments(Session& session, const Keys& keys);
// All rows as stock tensordict would show them.
Batch view_in_slot_order(Session& session, const Keys& keys);

}  // namespace tdstore::core
