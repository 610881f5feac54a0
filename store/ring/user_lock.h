// Store::lock(): the write mutex, held by the user for as long as they like, even past close.
#pragma once

#include <memory>

#include "store/session/session.h"

namespace tdstore::core {

// The session is writable. Destroying the result unlocks.
std::shared_ptr<void> lock_for_user(Session& session, Seconds timeout);

}  // namespace tdstore::core
