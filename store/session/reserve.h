// Disk blocks are reserved ahead of the writer, so that a full disk is an exception and not SIGBUS.
#pragma once

#include "store/session/session.h"

namespace tdstore::core {

// Throws NoSpaceError, or returns what would be left. Asking first matters because a write or a
// fallocate that fails keeps the blocks that it did get, and fills the disk.
int64_t require_space(const Session& session, double needed);

void reserve_more(Session& session, const WholeTable& table, int64_t slots);

// Gives the first `slots` of every column their blocks. The caller holds the write mutex.
inline void reserve(Session& session, const WholeTable& table, int64_t slots) {
  if (slots > session.live().reserved_slots) reserve_more(session, table, slots);
}

}  // namespace tdstore::core
