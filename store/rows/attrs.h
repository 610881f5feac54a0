// The user's JSON attributes, in a file that is replaced whole.
#pragma once

#include <functional>

#include "store/ring/ring.h"

namespace tdstore::core {

Attrs read_attrs(const Home& home);

// The change is atomic across handles, and durable on return. Appends go on meanwhile.
void change_attrs(Ring& ring, const std::function<void(Attrs&)>& change);

}  // namespace tdstore::core
