#include "store/schema/column.h"

#include <algorithm>
#include <cstring>

#include "format/limits.h"
#include "store/memory/buffer_pool.h"
#include "store/os/pages.h"
#include "store/os/waiting.h"
#include "store/schema/view_registry.h"
#include "store/tree/source.h"
#include "tdstore/error.h"

namespace tdstore::core {
namespace {

// After writeback, each page written through a mapping faults. From about a page up, a system call
// costs less than that.
constexpr int64_t kSystemCallFromBytes = 4096;
// A mapping has room to grow, because a new one starts with cold page tables.
constexpr int64_t kSmallestMappingBytes = int64_t{4} << 20;
constexpr int64_t kMappingHeadroom = 8;
constexpr int64_t kNarrowRowBytes = 1024;
// A disk reads about this much in sequence in the time that one scattered page takes.
constexpr int64_t kBytesWorthOneRead = int64_t{16} << 10;

int64_t whole_huge_pages(int64_t bytes) {
  return (bytes + os::kHugePageBytes - 1) / os::kHugePageBytes * os::kHugePageBytes;
}

// Not a function's static: a child forked while another thread set that would wait for good.
constinit std::atomic<int64_t> known_memory_bytes{0};

int64_t memory_for_huge_pages() {
  if (known_memory_bytes.load(std::memory_order_relaxed) == 0)
    known_memory_bytes.store(os::memory_bytes(), std::memory_order_relaxed);
  return known_memory_bytes.load(std::memory_order_relaxed);
}

// Those that begin in the range.
void touch_huge_pages(const std::byte* first, int64_t offset, int64_t end) {
  for (int64_t page = whole_huge_pages(offset); page < end; page += os::kHugePageBytes) {
    [[maybe_unused]] const std::byte touched =
        *static_cast<const volatile std::byte*>(first + page);
  }
}

}  // namespace

Column::Column(const ColumnHome& home, std::string path, int64_t row_bytes, Use use)
    : home_(home), path_(std::move(path)), row_bytes_(row_bytes), use_(use) {
  if (row_bytes == 0) slots_on_disk_ = format::kMaxRows;
}

Column::Column(const ColumnHome& home, Bytes rows, int64_t row_bytes)
    : home_(home),
      row_bytes_(row_bytes),
      data_(rows.get()),
      slots_on_disk_(format::kMaxRows),
      mappings_{std::move(rows)} {}

// A third of the time to sample narrow rows goes to TLB misses, which huge pages avoid. In a column
// that may not stay in memory, each miss of the page cache would read far too much.
bool Column::wants_huge_pages(int64_t file_bytes) const {
  return use_.is_sampled && row_bytes_ <= kNarrowRowBytes &&
         file_bytes <= memory_for_huge_pages() / 16;
}

void Column::map_anew(const os::File& file, int64_t slots, int64_t room) {
  const int64_t bytes = whole_huge_pages(room * row_bytes_);
  mappings_.push_back(file.map(home_.writable ? os::Access::write : os::Access::read, 0, bytes));
  if (wants_huge_pages(slots * row_bytes_)) os::prefer_huge_pages(mappings_.back().get(), bytes);
  slots_mapped_ = room;
  data_.store(mappings_.back().get(), std::memory_order_release);
}

int64_t Column::bytes_worth_loading() const {
  if (path_.empty() || row_bytes_ == 0) return 0;
  const int64_t bytes = slots_on_disk_.load(std::memory_order_acquire) * row_bytes_;
  return bytes >= os::kHugePageBytes && wants_huge_pages(bytes) ? bytes : 0;
}

void Column::note_cold_reads(std::span<Column* const> columns, int64_t count) {
  int64_t all_bytes = 0;
  for (const Column* column : columns) all_bytes += column->bytes_worth_loading();
  if (all_bytes > memory_for_huge_pages() / 2) return;
  constexpr int64_t kLoaded = -format::kMaxRows;
  for (Column* column : columns) {
    const int64_t bytes = column->bytes_worth_loading();
    if (bytes == 0 || column->cold_reads_.fetch_add(count) < bytes / kBytesWorthOneRead ||
        column->cold_reads_.exchange(kLoaded) < 0)
      continue;
    try {
      column->load_into_huge_pages(bytes);
    } catch (const IoError&) {  // NOLINT(bugprone-empty-catch): the old mapping still serves
    }
  }
}

// A small page in the cache keeps a huge one out, and so does a page table that once held it. So
// the pages that were asked for are dropped, and the column gets a new mapping.
void Column::load_into_huge_pages(int64_t bytes) {
  with_file([&](const os::File& file) {
    const std::lock_guard lock(mutex_);
    for (int64_t at = 0; at + os::kHugePageBytes <= bytes; at += os::kHugePageBytes) {
      const std::span page(data_.load() + at, os::kHugePageBytes);
      if (os::is_in_memory(page)) continue;
      os::unmap_pages(page);
      file.drop_cached(at, os::kHugePageBytes);
    }
    map_anew(file, bytes / row_bytes_, slots_mapped_);
  });
  constexpr int64_t kBytesBetweenPauses = int64_t{64} << 20;
  for (int64_t at = 0; at < bytes; at += kBytesBetweenPauses) {
    os::check_interrupt();
    touch_huge_pages(data_.load(), at, std::min(at + kBytesBetweenPauses, bytes));
  }
}

int64_t Column::slots_on_disk() {
  if (row_bytes_ == 0 || path_.empty()) return format::kMaxRows;
  const std::lock_guard lock(mutex_);
  os::File opened = file_ ? os::File() : home_.root->open_file(path_, home_.writable);
  const os::File& file = file_ ? file_ : opened;
  const int64_t slots = std::min(file.status().size / row_bytes_, home_.capacity);
  if (slots_on_disk_ < 0 && home_.on_first_use) home_.on_first_use(file, slots);
  if (slots > slots_mapped_) {
    map_anew(file, slots,
             std::min(std::max(slots * kMappingHeadroom, kSmallestMappingBytes / row_bytes_),
                      home_.capacity));
  }
  if (use_.keep_open && !file_) file_ = std::move(opened);
  slots_on_disk_.store(slots, std::memory_order_release);
  return slots;
}

int64_t Column::readable_slots(int64_t wanted) {
  if (wanted <= slots_on_disk_.load(std::memory_order_acquire)) return wanted;
  try {
    return std::min(wanted, slots_on_disk());
  } catch (const CorruptError&) {
    return 0;
  }
}

void Column::check(int64_t slots) {
  if (slots <= slots_on_disk()) return;
  with_file([&](const os::File& file) {
    fail_short(file.path(), file.status().size, slots * row_bytes_);
  });
}

void Column::with_file(const std::function<void(const os::File&)>& use) {
  if (row_bytes_ == 0) return;
  // Once the size is known, file_ no longer changes.
  if (slots_on_disk_.load(std::memory_order_acquire) < 0) slots_on_disk();
  if (file_) {
    use(file_);
  } else {
    use(home_.root->open_file(path_, home_.writable));
  }
}

void Column::write(int64_t slot, const std::byte* rows, int64_t count) {
  const int64_t bytes = count * row_bytes_;
  if (bytes == 0) return;
  std::byte* out = data(slot + count) + slot * row_bytes_;
  if (rows == nullptr) {
    std::memset(out, 0, bytes);
  } else if (bytes < kSystemCallFromBytes) {
    write_near(out, rows, bytes);
  } else if (laps_quickly(slot)) {
    std::memcpy(out, rows, bytes);
  } else if (!write_to_huge_pages(slot * row_bytes_, rows, bytes)) {
    with_file([&](const os::File& file) { file.write(slot * row_bytes_, rows, bytes); });
  }
}

// A page faults only at its first write after each flush. So in a ring that goes round many times
// between flushes, as a queue does, the mapping beats a system call.
bool Column::laps_quickly(int64_t slot) {
  constexpr int64_t kShortLapNs = 250'000'000;
  if (slot <= std::exchange(last_large_slot_, slot)) {
    const int64_t now_ns = os::monotonic_ns();
    was_lap_short_ = now_ns - std::exchange(lap_start_ns_, now_ns) < kShortLapNs;
  }
  return was_lap_short_;
}

// With one fault for a whole huge page, the mapping beats a system call. Whether the filesystem
// gives huge pages shows only in the faults, so some writes try the mapping and count them.
bool Column::write_to_huge_pages(int64_t offset, const std::byte* rows, int64_t bytes) {
  const int64_t end = offset + bytes;
  if (end <= os::kHugePageBytes || !wants_huge_pages(end)) return false;
  std::byte* first = data_.load(std::memory_order_acquire);
  // A system call that came first would fill the page cache with small pages.
  touch_huge_pages(first, offset, end);
  if (writes_until_trial_-- > 0) {
    if (mapping_is_cheaper_) std::memcpy(first + offset, rows, bytes);
    return mapping_is_cheaper_;
  }
  const int64_t earlier_faults = os::page_faults();
  std::memcpy(first + offset, rows, bytes);
  mapping_is_cheaper_ = os::page_faults() - earlier_faults <= 2 + bytes / os::kHugePageBytes;
  writes_until_trial_ = mapping_is_cheaper_ ? 8 : 32;
  return true;
}

int64_t Column::bytes_to_reserve(int64_t slots) const {
  // A huge page must lie wholly inside the file. A small column goes without.
  const int64_t bytes = slots * row_bytes_;
  return bytes > os::kHugePageBytes && wants_huge_pages(bytes) ? whole_huge_pages(bytes) : bytes;
}

void Column::reserve(int64_t first_slot, int64_t end_slot, bool generously) {
  const int64_t end = generously ? bytes_to_reserve(end_slot) : end_slot * row_bytes_;
  with_file([&](const os::File& file) {
    file.allocate(first_slot * row_bytes_, end - first_slot * row_bytes_);
  });
}

Bytes Column::view(int64_t slot, int64_t count) {
  if (count * row_bytes_ == 0) return allocate_bytes(0);
  std::byte* rows = data(slot + count);
  if (path_.empty()) return {mappings_.front(), rows + slot * row_bytes_};
  Bytes view;
  with_file([&](const os::File& file) {
    view = file.map(os::Access::copy_on_write, slot * row_bytes_, count * row_bytes_);
  });
  return register_view(std::move(view), count * row_bytes_);
}

}  // namespace tdstore::core
