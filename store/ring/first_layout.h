// The run-time file as the first release writes it. After that release's writer is killed, only
// this file knows of the unflushed rows, so every later release must be able to read it.
#pragma once

#include "store/ring/live_state.h"

namespace tdstore::core {

bool has_first_layout(const LiveState& file);

// Fills the words of `out`. Returns false if the file has another layout or is damaged.
bool read_first_layout(const LiveState& file, LiveState& out);

}  // namespace tdstore::core
