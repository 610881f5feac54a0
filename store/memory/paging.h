// Reading scattered rows that may not be in the page cache.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <span>

namespace tdstore::core {

// Left to page faults, a batch waits for the disk once for each row, and the kernel reads far
// around each. Asking for all of its pages first avoids both, but costs ten times a read from
// memory. So a handle asks only while it has reason to:
//  1. It is in doubt at first, and after a slow read during which the process waited for the disk.
//  2. In doubt, it looks up a few of the read's ranges in the page cache.
//  3. If one is absent, it asks for every range of this read and the next few.
// All of it is advice, which cannot change what is read. Thread-safe.
class Paging {
 public:
  using Range = std::span<const std::byte>;

  // Lives while `count` ranges of `bytes` in all are read.
  class Read {
   public:
    template <class RangeAt>
    Read(Paging& paging, int64_t count, int64_t bytes, const RangeAt& range_at) : paging_(paging) {
      if (paging.is_in_doubt()) {
        missed_ = paging.prepare(count, range_at);
      } else {
        slow_after_ = Clock::now() + longest_from_memory(count, bytes);
      }
    }
    Read(const Read&) = delete;
    Read& operator=(const Read&) = delete;
    ~Read() {
      if (Clock::now() > slow_after_) paging_.note_slow_read();
    }

    bool missed() const { return missed_; }

   private:
    using Clock = std::chrono::steady_clock;

    static std::chrono::nanoseconds longest_from_memory(int64_t count, int64_t bytes) {
      return std::chrono::nanoseconds(50'000 + 100 * count + bytes / 2);
    }

    Paging& paging_;
    Clock::time_point slow_after_ = Clock::time_point::max();
    bool missed_ = false;
  };

  bool is_in_doubt() const { return doubtful_reads_.load(std::memory_order_relaxed) > 0; }

 private:
  bool prepare(int64_t count, const std::function<Range(int64_t)>& range_at);
  void note_slow_read();

  std::atomic<int> doubtful_reads_{1};
  std::atomic<int64_t> disk_faults_seen_{0};
};

}  // namespace tdstore::core
