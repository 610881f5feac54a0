// A number that processes share through the run-time file.
#pragma once

#include <atomic>
#include <cstdint>

namespace tdstore::core {

// It has 56 bits and a check byte, so that damage to the file is noticed when a handle opens it.
// A word whose bytes are all zero is a sound zero.
class Word {
 public:
  static constexpr uint64_t kMask = (uint64_t{1} << 56) - 1;

  int64_t get() const { return static_cast<int64_t>(bits_.load(std::memory_order_acquire) >> 8); }
  void set(int64_t value) { bits_.store(encode(value), std::memory_order_release); }
  // Others see this before any later store, even that of a memcpy which bypasses the cache.
  void set_before_writing(int64_t value) {
    bits_.store(encode(value), std::memory_order_seq_cst);
    std::atomic_thread_fence(std::memory_order_release);
  }
  // The word as it is after everything that this thread has read so far.
  int64_t get_after_reading() const {
    std::atomic_thread_fence(std::memory_order_acquire);
    return get();
  }
  // No set_before_writing() of this thread's can be overtaken by this.
  int64_t get_in_order() const { return static_cast<int64_t>(bits_.load() >> 8); }

  bool is_sound() const {
    const uint64_t bits = bits_.load(std::memory_order_relaxed);
    return bits == encode(static_cast<int64_t>(bits >> 8));
  }
  // What the futex at this address holds while the word is `value`.
  static uint32_t futex_value(int64_t value) { return static_cast<uint32_t>(encode(value)); }

 private:
  static uint64_t encode(int64_t value) {
    const auto bits = static_cast<uint64_t>(value);
    uint64_t check = bits ^ (bits >> 32);
    check ^= check >> 16;
    check ^= check >> 8;
    return bits << 8 | (check & 0xFF);
  }

  std::atomic<uint64_t> bits_;
};

}  // namespace tdstore::core
