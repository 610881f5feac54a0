#include "format/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "format/golden_ratio.h"

namespace tdstore::format {

uint64_t checksum(const void* data, size_t size, uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

// XXH3 combines a short input with its seed by XOR, so data that counts up with the ids could
// cancel plain ones. Multiplying spreads each id over the whole seed.
uint64_t row_seed(int64_t id) { return static_cast<uint64_t>(id + 1) * kGoldenRatio; }

void checksum_rows(const std::byte* rows, int64_t row_bytes, int64_t first_id, int64_t count,
                   RowChecksum* out, size_t stride) {
  for (int64_t i = 0; i < count; ++i) {
    const uint64_t seed = row_seed(first_id + i);
    out[i * stride] =
        static_cast<RowChecksum>(XXH3_64bits_withSeed(rows + i * row_bytes, row_bytes, seed));
  }
}

}  // namespace tdstore::format
