// Bringing a store's files into being.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

struct Blueprint {
  format::Manifest manifest{};
  int64_t capacity = format::kMaxRows;
  int64_t first_id = 0;
  int64_t generation = 0;
  Seconds lock_timeout{};  // for another builder of the same path
};

int64_t new_generation();

// Fills `folder`, which is empty and out of sight, and is to become .tdstore/.
void write_store_files(const os::Directory& folder, const Blueprint& blueprint);
// The part of that which a store never shares with another: the manifest, the commit record, the
// run-time file and an empty undo log. It does not sync the folder.
void write_first_files(const os::Directory& folder, const format::Manifest& manifest,
                       Commit commit);

// Makes a store in a folder that is missing or empty. False if one is there already.
bool create_store(const Path& path, const Blueprint& blueprint);

// Does nothing if another handle has fixed a schema first.
void fix_schema(Session& session, const Schema& schema);

}  // namespace tdstore::core
