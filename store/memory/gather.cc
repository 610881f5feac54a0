#include "store/memory/gather.h"

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <cstring>
#include <vector>

#include "store/memory/thread_pool.h"
#include "store/os/racy_reads.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

// A small row costs a cache miss and a TLB miss, so the loop's job is to keep many in flight.
constexpr int64_t kRowsAhead = 64;
constexpr int64_t kRunsAhead = 32;
constexpr size_t kLeastRunRows = 4;
constexpr int64_t kLineBytes = 64;
constexpr int64_t kParallelBytes = int64_t{1} << 20;
constexpr int64_t kTaskBytes = int64_t{256} << 10;
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kSmallRowBytes = 256;
constexpr int64_t kLongRunRows = 16;

// Forced inline: to GCC a function that only prefetches has no effect, and it drops the call.
template <int64_t kHead>
[[gnu::always_inline]] inline void prefetch_row(const std::byte* row, int64_t width) {
  __builtin_prefetch(row, 0, 2);
  if constexpr (kHead >= 64) __builtin_prefetch(row + 63, 0, 2);
  if constexpr (kHead >= 128) __builtin_prefetch(row + 127, 0, 2);
  if constexpr (kHead >= 192) __builtin_prefetch(row + 191, 0, 2);
  if (width > 8) __builtin_prefetch(row + width - 1, 0, 2);
}

// A row is a head of constant size and, unless that is all of it, a tail that may overlap the head.
// Both compile to a few vector moves, where a call to memcpy would cost more than the copy.
template <int64_t kHead, bool kExact>
void gather_small(const GatherColumn& column, std::span<const int64_t> slots) {
  constexpr int64_t kTail = std::min(kHead, kVectorBytes);
  const int64_t width = kExact ? kHead : column.row_bytes;
  const std::byte* source = column.source;
  const int64_t count = std::ssize(slots);
  for (int64_t i = 0; i < std::min(kRowsAhead, count); ++i)
    prefetch_row<kHead>(source + slots[i] * width, width);
  std::byte* out = column.out;
  for (int64_t i = 0; i < count; ++i, out += width) {
    if (i + kRowsAhead < count) prefetch_row<kHead>(source + slots[i + kRowsAhead] * width, width);
    const std::byte* row = source + slots[i] * width;
    std::memcpy(out, row, kHead);
    if constexpr (!kExact) std::memcpy(out + width - kTail, row + width - kTail, kTail);
  }
}

template <int64_t kHead>
void gather_by_width(const GatherColumn& column, std::span<const int64_t> slots) {
  constexpr int64_t kNextHead = kHead + std::min(kHead, kVectorBytes);
  if (column.row_bytes == kHead) {
    gather_small<kHead, true>(column, slots);
  } else if (column.row_bytes < kNextHead) {
    gather_small<kHead, false>(column, slots);
  } else if constexpr (kNextHead < kSmallRowBytes) {
    gather_by_width<kNextHead>(column, slots);
  } else {
    // Within a long row the hardware prefetches; it needs help only with the start of the next.
    const int64_t width = column.row_bytes;
    const int64_t ahead = width <= 1024 ? 4 : 1;
    for (int64_t i = 0; i < std::ssize(slots); ++i) {
      if (i + ahead < std::ssize(slots)) {
        const std::byte* next = column.source + slots[i + ahead] * width;
        for (int64_t offset = 0; offset < std::min<int64_t>(width, 1024); offset += kLineBytes)
          __builtin_prefetch(next + offset, 0, 2);
      }
      std::memcpy(column.out + i * width, column.source + slots[i] * width, width);
    }
  }
}

// Where each run of consecutive slots begins, and then the end of the last.
using Runs = boost::container::small_vector<size_t, 256>;

// False if the runs are too short to be worth copying whole.
bool find_runs(std::span<const int64_t> slots, Runs& runs) {
  runs.push_back(0);
  for (size_t i = 1; i < slots.size(); ++i) {
    if (slots[i] == slots[i - 1] + 1) continue;
    // Scattered rows show at once, and one short slice at the start does not count.
    if (runs.size() * kLeastRunRows > i + 2 * kLeastRunRows) return false;
    runs.push_back(i);
  }
  runs.push_back(slots.size());
  return (runs.size() - 1) * kLeastRunRows <= slots.size();
}

// Slices have few runs in each column, so the prefetches go on across columns.
void gather_runs(std::span<const GatherColumn> columns, std::span<const int64_t> slots,
                 const Runs& runs, int64_t first_index) {
  const size_t count = runs.size() - 1;
  const GatherColumn* coming = columns.data();
  size_t coming_run = 0;
  const auto prefetch_next = [&] {
    if (coming == columns.data() + columns.size()) return;
    const int64_t width = coming->row_bytes;
    const std::byte* first = coming->source + slots[runs[coming_run]] * width;
    const int64_t bytes =
        std::min<int64_t>((runs[coming_run + 1] - runs[coming_run]) * width, 1024);
    for (int64_t offset = 0; offset < bytes; offset += kLineBytes)
      __builtin_prefetch(first + offset, 0, 2);
    if (bytes > 0) __builtin_prefetch(first + bytes - 1, 0, 2);
    if (++coming_run == count) {
      coming_run = 0;
      ++coming;
    }
  };
  for (int64_t i = 0; i < kRunsAhead; ++i) prefetch_next();
  for (const GatherColumn& column : columns) {
    const int64_t width = column.row_bytes;
    for (size_t run = 0; run < count; ++run) {
      prefetch_next();
      if (width == 0) continue;
      std::memcpy(column.out + (first_index + runs[run]) * width,
                  column.source + slots[runs[run]] * width, (runs[run + 1] - runs[run]) * width);
    }
  }
}

void gather_rows(std::span<const GatherColumn> columns, std::span<const int64_t> slots,
                 int64_t first_index) {
  const os::RacyReads racy;
  if (Runs runs; find_runs(slots, runs)) {
    gather_runs(columns, slots, runs, first_index);
    return;
  }
  for (GatherColumn column : columns) {
    if (column.row_bytes == 0) continue;
    column.out += first_index * column.row_bytes;
    gather_by_width<1>(column, slots);
  }
}

bool is_long_run(std::span<const int64_t> slots) {
  return std::ssize(slots) >= kLongRunRows && slots.back() - slots[0] + 1 == std::ssize(slots) &&
         std::ranges::adjacent_find(slots, std::greater_equal()) == slots.end();
}

int64_t cost_of(const GatherColumn& column) { return std::max(column.row_bytes, kLineBytes); }

struct GatherTask {
  size_t column;
  int64_t first_row;
  int64_t rows;
};

}  // namespace

void gather(std::span<const GatherColumn> columns, std::span<const int64_t> slots) {
  int64_t row_cost = 1;
  for (const GatherColumn& column : columns) row_cost += cost_of(column);
  const int64_t count = std::ssize(slots);
  if (count >= os::kLongWorkBytes / row_cost) os::before_long_work();
  if (count < kParallelBytes / row_cost) {
    gather_rows(columns, slots, 0);
    return;
  }
  // A task keeps to one column. A few rows of each of many would leave nothing to prefetch.
  std::vector<GatherTask> tasks;
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t rows = std::max<int64_t>(kTaskBytes / cost_of(columns[i]), 1);
    for (int64_t first = 0; first < count; first += rows)
      tasks.push_back({i, first, std::min(rows, count - first)});
  }
  parallel_for(std::ssize(tasks), [&](int64_t number) {
    const auto [column, first, rows] = tasks[number];
    gather_rows(columns.subspan(column, 1), slots.subspan(first, rows), first);
  });
}

bool gather_paged(Paging& paging, std::span<const GatherColumn> columns,
                  std::span<const int64_t> slots) {
  const int64_t count = std::ssize(slots);
  int64_t bytes = 0;
  for (const GatherColumn& column : columns) bytes += count * column.row_bytes;
  // A long run is probably part of a scan, which the kernel's readahead serves best.
  if (bytes == 0 || is_long_run(slots)) {
    gather(columns, slots);
    return false;
  }
  const Paging::Read read(paging, count * std::ssize(columns), bytes, [&](int64_t i) {
    const GatherColumn& column = columns[i / count];
    return Paging::Range(column.source + slots[i % count] * column.row_bytes, column.row_bytes);
  });
  gather(columns, slots);
  return read.missed();
}

void gather_row(std::span<const GatherColumn> columns, int64_t slot, int64_t index) {
  gather_rows(columns, {&slot, 1}, index);
}

}  // namespace tdstore::core
