// Changing rows. Each function is atomic to readers and under a kill.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "store/ring/locks.h"
#include "store/ring/row_marks.h"
#include "store/schema/match.h"
#include "store/session/session.h"

namespace tdstore::core {

// Locks, marks the store dirty, and waits until no snapshot needs the rows that `touches` names.
Held begin_write(Session& session, const std::function<bool(IdRange pinned)>& touches = {});

IdRange append(Session& session, const Rows& rows, const Marks& marks = {});

// `choose` runs under the lock, and gives an id for each row. The result is false where that row
// has been evicted.
std::vector<bool> update(Session& session, const Rows& rows,
                         const std::function<std::vector<int64_t>(const Window&)>& choose);

// Drops all rows, durably. The next row gets at least the id `next_id`.
void clear(Session& session, int64_t next_id = 0);

// Throws ArgumentError for a batch larger than the ring.
void check_fits(const Session& session, int64_t count);

// Throws CorruptError unless every column has all of the window's rows.
void check_files(Session& session, const Window& window);

}  // namespace tdstore::core
