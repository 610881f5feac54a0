// Copying the rows that the caller names.
#pragma once

#include <span>

#include "store/rows/session.h"

namespace tdstore::core {

Batch take(Session& session, std::span<const int64_t> positions, const Keys& keys);
Batch slice(Session& session, const Slice& positions, const Keys& keys);
// Throws EvictedError or OutOfRangeError.
Batch get(Session& session, std::span<const int64_t> ids, const Keys& keys,
          Decode decode = Decode::all);
// The rows of the episode that are still live.
Batch read_episode(Session& session, int64_t id, const Keys& keys);

}  // namespace tdstore::core
