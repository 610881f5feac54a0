// Making rows durable.
#pragma once

#include "store/ring/locks.h"

namespace tdstore::core {

void flush(Session& session, FlushLock& lock);

// Also clears the dirty mark. The caller is the last writer, and holds the write mutex.
void flush_and_mark_clean(Session& session, FlushLock& lock);

void start_background_flushes(Session& session);

// Syncs every column, the marks and the checksums.
void sync_columns(Session& session);

}  // namespace tdstore::core
