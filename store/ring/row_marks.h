// Keeping the marks beside the rows right: their links, successors and priorities.
#pragma once

#include <span>

#include "store/session/session.h"

namespace tdstore::core {

// What an append records beside the keys.
struct Marks {
  Placement placement{};
  const Link* links = nullptr;  // of a copy, which keeps its source's
  // None for the largest seen, one for all rows, or one for each.
  std::span<const float> priorities{};
};

// Part of an append: writes the marks of `count` rows from `first_id`, in a window that has them.
// It is the last part that can fail, and then leaves the streams as they were.
void write_marks(Session& session, const WholeTable& table, const Window& window, int64_t first_id,
                 std::span<const std::byte* const> columns, const Marks& marks);

// Part of a recovery. Successors and priorities change in place, so a power loss or a copy can
// leave them out of step with rows that are whole.
void repair_marks(Session& session, const Window& window);

}  // namespace tdstore::core
