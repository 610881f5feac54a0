// How many bytes each key takes, against how many it stands for.
#pragma once

#include "store/ring/ring.h"

namespace tdstore::core {

std::vector<Usage> usage_of(Ring& ring);

// How many of the rows, at least one, decode to about `bytes`. Only a guess beside a writer.
int64_t rows_within(const WholeTable& table, const Window& window, IdRange ids, int64_t bytes);

}  // namespace tdstore::core
