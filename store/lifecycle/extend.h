// Appending the rows of one store to another.
#pragma once

#include <optional>
#include <span>

#include "store/rows/session.h"
#include "tdstore/subset_options.h"

namespace tdstore::core {

// Takes the rows `ids`, which ascend, or else all that `source` has now. It may be `target` itself.
// A row is left out unless the values that are copied meet `where`.
IdRange extend_from(Session& target, Session& source, std::optional<std::span<const int64_t>> ids,
                    std::span<const Condition> where, const ExtendFromOptions& options);

}  // namespace tdstore::core
