// Joining and leaving a store. Paths come from os::resolve.
#pragma once

#include <memory>

#include "store/session/session.h"

namespace tdstore::core {

bool is_store(const Path& path);

// Throws IoError (ENOENT) if there is no store at `path`.
std::unique_ptr<Session> attach(const Path& path, const SessionOptions& options);

// A read-only session on a stock directory, an archive or a TorchRL checkpoint.
std::unique_ptr<Session> attach_foreign(const Path& path, const SessionOptions& options);
// The same on a tree that has been read already.
struct Foreign;
std::unique_ptr<Session> attach_tree(const Path& path, const SessionOptions& options,
                                     Foreign foreign);

// For a writable session on which no call is in progress: flushes, and marks the store clean if no
// other writer is attached.
void detach(Session& session);

format::Manifest read_manifest(const os::Directory& folder);

}  // namespace tdstore::core
