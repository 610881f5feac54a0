// Which schemas a store may have, and the tree of keys that a schema stands for.
#pragma once

#include "tdstore/core/batch.h"

namespace tdstore::format {

// Throws Malformed if the entry's settings contradict each other, or are past the limits.
void check_encoding(const core::Entry& entry);
// Throws SchemaError if the keys cannot be those of a store.
void check_schema(const core::Schema& schema);

// The tree of `rows` rows, without data.
core::Node schema_tree(const core::Schema& schema, int64_t rows);
// What stock tensordict sees.
core::Schema without_encoded(const core::Schema& schema);

}  // namespace tdstore::format
