// Opening a store whose run-time file cannot be believed: after a reboot, or in a copy.
#pragma once

#include "store/session/session.h"

namespace tdstore::core {

// Sets the session's own state from the commit record, writing nothing. If the record is dirty,
// keeps the newest run of committed rows that verify, and notes the rest in session.recovery.
// A clean record becomes dirty here if it is in a copy that may have been made during writes.
void recover_in_memory(Session& session, Commit& commit);

// Makes the result of a dirty record's recovery durable, and returns the clean record.
Commit write_recovery(Session& session, Commit commit);

// After a failed sync the kernel counts the unwritten pages as clean. This makes them dirty again.
void rewrite_after_failed_sync(Session& session);

}  // namespace tdstore::core
