// Copying scattered rows out of columns: the inner loop of every read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "store/memory/paging.h"

namespace tdstore::core {

struct GatherColumn {
  const std::byte* source;
  std::byte* out;
  int64_t row_bytes;
};

// Row i of each `out` becomes row slots[i] of its `source`. Large copies use the thread pool.
void gather(std::span<const GatherColumn> columns, std::span<const int64_t> slots);
// The same, for mapped rows that may be on the disk. Returns whether some were.
bool gather_paged(Paging& paging, std::span<const GatherColumn> columns,
                  std::span<const int64_t> slots);

// One row, to row `index` of each `out`.
void gather_row(std::span<const GatherColumn> columns, int64_t slot, int64_t index);

}  // namespace tdstore::core
