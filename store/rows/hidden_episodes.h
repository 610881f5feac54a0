// Where hiding meets episodes and consumers.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

// Store::hide, or Store::unhide without `is_hidden`.
int64_t set_hidden(Session& session, const HideOptions& chosen, bool is_hidden);

// Gives the episodes back with their `hidden_rows` counted.
std::vector<Episode> count_hidden_rows(Session& session, std::vector<Episode> episodes);

}  // namespace tdstore::core
