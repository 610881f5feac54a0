// Lays the columns of a batch out in memory that the caller owns, such as a pinned buffer.
#pragma once

#include <span>

#include "store/memory/buffer_pool.h"

namespace tdstore::core {

// Serves as a sampler's Allocator, by std::ref. What does not fit gets ordinary memory.
class Arena {
 public:
  static constexpr int64_t kAlignment = 64;

  explicit Arena(std::span<std::byte> memory) : memory_(memory) {}

  // What comes from the arena does not own it.
  Bytes operator()(int64_t size) {
    const int64_t start = aligned(used_);
    if (size == 0 || size > std::ssize(memory_) - start) return allocate_bytes(size);
    used_ = start + size;
    return {Bytes(), memory_.data() + start};
  }

  int64_t used() const { return used_; }
  static int64_t aligned(int64_t offset) {
    return (offset + kAlignment - 1) / kAlignment * kAlignment;
  }

 private:
  std::span<std::byte> memory_;
  int64_t used_ = 0;
};

}  // namespace tdstore::core
