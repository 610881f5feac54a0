// Putting a new store in the place of an old one, to which no other handle may be attached.
#pragma once

#include "store/lifecycle/create.h"

namespace tdstore::core {

// Mode "w".
void replace_store(const Path& path, const Blueprint& blueprint,
                   const std::optional<Schema>& schema);

struct Reshape {
  int64_t capacity = format::kMaxRows;
  bool keep_schema = true;  // without it, no row is kept either
};

// After each of these, `session` is still attached to the old store, and must be dropped.
void reshape(Session& session, const Reshape& change);
// `example` is one row of the new keys.
void add_keys(Session& session, Fields example);
void drop_key(Session& session, const Key& key);
void rename_key(Session& session, const Key& old_key, const Key& new_key);

}  // namespace tdstore::core
