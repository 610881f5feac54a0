#include "store/memory/paging.h"

#include <algorithm>

#include "store/os/pages.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

constexpr int kReadsAfterMiss = 8;
constexpr int64_t kMostLookups = 32;

// Rows of a slice or of a long run are neighbours, and take one call.
void ask_for_all(int64_t count, const std::function<Paging::Range(int64_t)>& range_at) {
  Paging::Range joined;
  for (int64_t i = 0; i < count; ++i) {
    const Paging::Range next = range_at(i);
    if (next.empty()) continue;
    if (!joined.empty() && next.data() >= joined.data() &&
        next.data() <= joined.data() + joined.size()) {
      joined = {joined.data(), std::max(joined.data() + joined.size(), next.data() + next.size())};
    } else {
      os::ask_for_pages(std::exchange(joined, next));
    }
  }
  os::ask_for_pages(joined);
}

}  // namespace

bool Paging::prepare(int64_t count, const std::function<Range(int64_t)>& range_at) {
  const int64_t lookups = std::min(count, kMostLookups);
  bool missed = false;
  for (int64_t i = 0; i < lookups && !missed; ++i) {
    const Range range = range_at(i * count / lookups);
    missed = !range.empty() && !os::is_in_memory(range.last(1));
  }
  const int reads_left =
      missed ? kReadsAfterMiss : doubtful_reads_.load(std::memory_order_relaxed) - 1;
  doubtful_reads_.store(reads_left, std::memory_order_relaxed);
  if (reads_left > 0) {
    os::before_long_work();
    ask_for_all(count, range_at);
  } else {
    disk_faults_seen_.store(os::disk_faults(), std::memory_order_relaxed);
  }
  return missed;
}

// Being descheduled also makes a read slow, and so does the first touch of a cached page.
void Paging::note_slow_read() {
  const int64_t faults = os::disk_faults();
  if (disk_faults_seen_.exchange(faults, std::memory_order_relaxed) != faults)
    doubtful_reads_.store(kReadsAfterMiss, std::memory_order_relaxed);
}

}  // namespace tdstore::core
