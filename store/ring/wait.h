// Waiting for rows, on a futex at `head`.
#pragma once

#include "store/session/session.h"

namespace tdstore::core {

void wake_waiters(Session& session);

// Returns whether the condition holds, after sleeping for at most `longest`.
bool wait_for_rows(Session& session, const WaitOptions& wanted, Seconds longest);

}  // namespace tdstore::core
