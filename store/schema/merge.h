// Adding keys to a schema.
#pragma once

#include "store/schema/match.h"

namespace tdstore::core {

struct MergedSchema {
  // Where a leaf's rows come from: the one `row` that all of them get, or else the old table.
  struct Source {
    const std::byte* row = nullptr;
    size_t old_leaf = 0;
    const int64_t* sizes = nullptr;
  };

  Schema schema;
  std::vector<Source> sources;  // one for each leaf
  Rows example;                 // owns the rows that had to be cast
};

// `example` is one row of the new keys, and may be empty. Throws SchemaError if a key exists.
MergedSchema merge_schema(const WholeTable& old_table, Fields example,
                          const format::Manifest& manifest);

}  // namespace tdstore::core
