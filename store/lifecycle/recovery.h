// Opening a store whose run-time file cannot be believed: after a reboot, or in a copy.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

// Gives the session its own state from the commit record, and writes nothing. If the record is
// dirty, it checks the committed rows, and reports those that it drops. It makes a
// clean record in `look` dirty, if the store is a copy that may have been made during writes.
std::optional<RowReport> recover_in_memory(Session& session, RunTimeFile::Look& look);

// Makes the recovery of a dirty record durable, and starts the session from the clean record.
void write_recovery(Session& session, Commit commit);

// After a failed sync the kernel counts the unwritten pages as clean. This makes them dirty again.
void rewrite_after_failed_sync(Session& session);

}  // namespace tdstore::core
