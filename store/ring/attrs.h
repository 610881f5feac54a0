// The user's JSON attributes, in a file that is replaced whole.
#pragma once

#include <functional>

#include "store/session/session.h"

namespace tdstore::core {

Attrs read_attrs(const Session& session);

// Atomic across handles, and durable on return.
void change_attrs(Session& session, const std::function<void(Attrs&)>& change);

}  // namespace tdstore::core
