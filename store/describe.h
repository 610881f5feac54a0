// Looking at a store or at foreign data alike.
#pragma once

#include "store/tree/description.h"

namespace tdstore::core {

// Says what is at `path` without reading its tensors or changing anything.
Description describe(const Path& path);

class Session;
Description describe_session(Session& session);

}  // namespace tdstore::core
