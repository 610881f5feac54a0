#include "store/memory/buffer_pool.h"

#include <array>
#include <bit>
#include <new>

#include "format/text.h"
#include "store/os/pages.h"
#include "store/os/process.h"

namespace tdstore::core {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kOwnPagesFrom = size_t{1} << 20;
constexpr size_t kMaxCachedBytes = size_t{256} << 20;

struct FreeBlock {
  FreeBlock* next;
  size_t bytes;
};

// Four sizes for each power of two, so a block is at most a quarter too large.
size_t class_size(size_t bytes) {
  const size_t step = std::max(std::bit_floor(bytes) / 4, kAlignment);
  return std::max((bytes + step - 1) / step * step, kAlignment);
}

size_t class_index(size_t bytes) {
  return std::bit_width(bytes) * size_t{4} + bytes / (std::bit_floor(bytes) / 4) % 4;
}

// Guarded by os::fork_mutex().
std::array<FreeBlock*, size_t{65} * 4> free_lists;
size_t cached_bytes = 0;

void destroy(void* block, size_t bytes) {
  if (bytes >= kOwnPagesFrom) {
    os::free_pages(block, bytes);
  } else {
    ::operator delete(block, std::align_val_t(kAlignment));
  }
}

void* take(size_t bytes) {
  {
    const std::lock_guard lock(os::fork_mutex());
    FreeBlock*& list = free_lists[class_index(bytes)];
    if (FreeBlock* block = list) {
      list = block->next;
      cached_bytes -= bytes;
      return block;
    }
  }
  return bytes >= kOwnPagesFrom ? os::allocate_pages(bytes)
                                : ::operator new(bytes, std::align_val_t(kAlignment));
}

void give_back(void* block, size_t bytes) {
  if (bytes > kMaxCachedBytes) {
    destroy(block, bytes);
    return;
  }
  const std::lock_guard lock(os::fork_mutex());
  // Starting afresh keeps sizes that are no longer in use from crowding out the ones that are.
  if (cached_bytes + bytes > kMaxCachedBytes) {
    for (FreeBlock*& list : free_lists) {
      while (FreeBlock* stale = list) {
        list = stale->next;
        destroy(stale, stale->bytes);
      }
    }
    cached_bytes = 0;
  }
  FreeBlock*& list = free_lists[class_index(bytes)];
  list = new (block) FreeBlock{list, bytes};
  cached_bytes += bytes;
}

}  // namespace

void check_fits_memory(double rows, int64_t row_bytes) {
  constexpr double kSurelyFits = 1 << 28;
  const double bytes = rows * static_cast<double>(row_bytes + 16);
  if (bytes > kSurelyFits && bytes > static_cast<double>(os::memory_bytes())) {
    fail<ArgumentError>(
        "{:.0f} rows of {} bytes are more than this machine's memory; read fewer, or use view()",
        rows, row_bytes);
  }
}

Bytes allocate_bytes(int64_t size) {
  const size_t bytes = class_size(size);
  return {static_cast<std::byte*>(take(bytes)),
          [bytes](std::byte* block) { give_back(block, bytes); }};
}

}  // namespace tdstore::core
