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
  Fields new_keys{};
};

// Afterwards `session` is still attached to the old store, and must be dropped.
void reshape(Session& session, const Reshape& change);

}  // namespace tdstore::core
