// Output memory. Fresh pages cost more than the copy into them, so freed blocks are reused.
#pragma once

#include "tdstore/core/batch.h"

namespace tdstore::core {

// Uninitialised, and aligned to 64 bytes. A block is recycled only when its last owner lets go.
// Thread-safe.
Bytes allocate_bytes(int64_t size);

// Throws ArgumentError for a batch that is larger than the machine's memory.
void check_fits_memory(double rows, int64_t row_bytes);

inline Bytes allocate_with(const Allocator& allocator, int64_t size) {
  return allocator ? allocator(size) : allocate_bytes(size);
}

}  // namespace tdstore::core
