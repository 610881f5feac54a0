// XXH3, the one checksum of the format.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace tdstore::format {

uint64_t checksum(const void* data, size_t size, uint64_t seed = 0);

inline uint64_t checksum(std::string_view text, uint64_t seed = 0) {
  return checksum(static_cast<const void*>(text.data()), text.size(), seed);
}

// Of one row of one key: the low half of the hash. The seed ties the bytes to their row, so that an
// older row in the same slot does not pass for a newer one.
using RowChecksum = uint32_t;

// The seed of row `id`.
uint64_t row_seed(int64_t id);

// Hashes consecutive rows into every `stride`-th element of `out`.
void checksum_rows(const std::byte* rows, int64_t row_bytes, int64_t first_id, int64_t count,
                   RowChecksum* out, size_t stride);

}  // namespace tdstore::format
