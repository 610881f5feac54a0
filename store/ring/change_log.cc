#include "store/ring/change_log.h"

#include <algorithm>
#include <bit>

#include "store/ring/ring.h"

namespace tdstore::core {

// A follower that falls half the log behind reads every row again. With this size, and a ring of
// up to 4 million rows, that costs only a few times what the changes that it missed did.
ChangeLog::ChangeLog(Ring& ring, const char* file_name)
    : home_(ring.home()),
      file_name_(file_name),
      size_(std::clamp(static_cast<int64_t>(std::bit_ceil<uint64_t>(ring.slots())) / 4,
                       int64_t{1} << 12, int64_t{1} << 20)) {}

// Null for a reader if the file is missing or short.
int64_t* ChangeLog::entries(bool to_write) {
  const std::lock_guard lock(mutex_);
  if (!mapping_ || (to_write && !has_blocks_)) {
    const int64_t bytes = size_ * int64_t{sizeof(int64_t)};
    os::File file = home_.folder.find_file(file_name_, home_.options.writable);
    if (to_write) {
      if (!file || file.status().size < bytes) home_.require_space(static_cast<double>(bytes));
      if (!file) file = home_.folder.create_file(file_name_);
      file.allocate(0, bytes);
      has_blocks_ = true;
    }
    if (!file || file.status().size < bytes) return nullptr;
    if (!mapping_)
      mapping_ = file.map(home_.options.writable ? os::Access::write : os::Access::read, 0, bytes);
  }
  return reinterpret_cast<int64_t*>(mapping_.get());
}

void ChangeLog::begin(Positions& positions, std::span<const int64_t> ids, const Window& window) {
  int64_t end = positions.begun.get();
  if (std::ssize(ids) > size_ / 2) {
    end += size_;
  } else {
    int64_t* log = entries(true);
    const int64_t mask = size_ - 1;
    const int64_t tail = window.tail;
    for (const int64_t id : ids) {
      if (id >= tail) __atomic_store_n(log + (end++ & mask), id, __ATOMIC_RELAXED);
    }
  }
  positions.begun.set_before_writing(end);
}

void ChangeLog::record(Positions& positions, std::span<const int64_t> ids, const Window& window,
                       const std::function<void(size_t first, size_t stop)>& change) {
  for (size_t first = 0; first < ids.size(); first += size_ / 2) {
    const size_t stop = std::min<size_t>(first + size_ / 2, ids.size());
    begin(positions, ids.subspan(first, stop - first), window);
    change(first, stop);
    finish(positions);
  }
}

// A writer may be filling up to half the log past `begun`, so only the half before it is sound.
bool ChangeLog::read(Cursor last, Cursor next, std::vector<int64_t>& ids) {
  if (last.positions != next.positions) return false;
  const int64_t end = next.positions->begun.get();
  if (end == last.done) return true;
  const int64_t* log = entries(false);
  if (log == nullptr || end < last.done || end - last.done > size_ / 2) return false;
  for (int64_t at = last.done; at < end; ++at)
    ids.push_back(__atomic_load_n(log + (at & (size_ - 1)), __ATOMIC_RELAXED));
  return next.positions->begun.get_after_reading() - last.done <= size_ / 2;
}

}  // namespace tdstore::core
