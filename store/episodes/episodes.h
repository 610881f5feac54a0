// Listing episodes and their rows.
#pragma once

#include <vector>

#include "store/session/session.h"

namespace tdstore::core {

bool has_episodes(Session& session);
// Throws SchemaError, which says how to give the store episodes.
void require_episodes(Session& session);

std::vector<Episode> list_episodes(Session& session);
// Its live rows, in order. Throws EvictedError or OutOfRangeError.
std::vector<int64_t> episode_ids(Session& session, int64_t id);

}  // namespace tdstore::core
