// The undo log: the old bytes of every update since the last commit. It serves three ends. Readers
// take from it what changed under them, the next lock holder undoes a dead updater's work, and
// recovery returns rows to their flushed state.
#pragma once

#include <span>

#include "format/undo_record.h"
#include "store/session/session.h"

namespace tdstore::core {

// Offsets in the file, at the edges of records.
struct LogRange {
  int64_t begin = 0;
  int64_t end = 0;
};

LogRange pending_records(const LiveState& state);

// Rows that a reader has copied: row i of `rows` has the id ids[i].
struct CopiedColumn {
  int32_t entry;
  int64_t row_bytes;
  std::byte* rows;
};

// Returns the copies to how they were when the log stood at `position`. False if the log has been
// emptied since, or the session's state is no longer `state`: then the read must start again.
bool restore_copies(Session& session, const LiveState& state, int64_t position,
                    std::span<const int64_t> ids, std::span<const CopiedColumn> columns);

// The end of the records that follow `commit` and whose checksums hold.
int64_t end_of_whole_records(const Session& session, const Commit& commit, LogRange range);

// Throws CorruptError if readers would take damaged bytes for those of an unfinished update.
void check_pending_update(Session& session);

// Writes the old bytes of the rows in `window` back to their columns, newest record first.
void roll_back(Session& session, const Commit& commit, LogRange range, const Window& window);

}  // namespace tdstore::core
