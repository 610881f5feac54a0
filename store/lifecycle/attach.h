// Joining and leaving a store. Paths come from os::resolve.
#pragma once

#include <memory>

#include "store/rows/session.h"

namespace tdstore::core {

bool is_store(const Path& path);

// Throws IoError (ENOENT) if there is no store at `path`.
std::unique_ptr<Session> attach(const Path& path, const AttachOptions& options);

// For a writable session on which no call is in progress. It flushes, and marks the store clean if
// no other writer is attached.
void detach(Session& session);

}  // namespace tdstore::core
