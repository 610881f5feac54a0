// Presents a stock directory, an archive or a TorchRL checkpoint as a read-only store.
#pragma once

#include <memory>

#include "store/rows/session.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {

std::unique_ptr<Session> attach_foreign(const Path& path, const AttachOptions& options);
// The same, for a tree that has been read already.
std::unique_ptr<Session> attach_tree(const Path& path, const AttachOptions& options,
                                     Foreign foreign);

// A foreign session maps its columns once, privately, so a view that may be edited needs a session
// of its own. Gives null for a store. Throws BusyError if the data has been replaced.
std::unique_ptr<Session> attach_again_if_foreign(Session& session);

}  // namespace tdstore::core
