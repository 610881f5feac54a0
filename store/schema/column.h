// One key's rows: a file of fixed-size slots, opened and mapped when first used.
#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "store/memory/copy_short.h"
#include "store/os/directory.h"

namespace tdstore::core {

// What the columns of one store share. It outlives them.
struct ColumnHome {
  std::string path{};
  const os::Directory* root = nullptr;
  bool writable = false;
  int64_t capacity = 0;
  std::function<void(const os::File&, int64_t slots)> on_first_use{};
};

// Thread-safe, but the caller keeps writers apart.
class Column {
 public:
  struct Use {
    bool keep_open = false;   // a store of many keys cannot keep a descriptor for each
    bool is_sampled = false;  // read at random, unlike the checksums
    bool is_scratch = false;
  };

  Column(const ColumnHome& home, std::string path, int64_t row_bytes, Use use);
  // Rows that are already mapped, and never change.
  Column(const ColumnHome& home, Bytes rows, int64_t row_bytes);

  int64_t row_bytes() const { return row_bytes_; }
  // A scratch key's column has no checksums, and no flush syncs it.
  bool is_scratch() const { return use_.is_scratch; }

  // The first slot, valid as long as the column is. Throws CorruptError if the file is missing or
  // has fewer than `slots`, so that no access to those can raise SIGBUS.
  std::byte* data(int64_t slots) {
    if (slots > slots_on_disk_.load(std::memory_order_acquire)) [[unlikely]]
      check(slots);
    return data_.load(std::memory_order_acquire);
  }
  // How many slots the file has now.
  int64_t slots_on_disk();
  // How many of the first `wanted` it has, with none for a file that is missing.
  int64_t readable_slots(int64_t wanted);

  // Null `rows` writes zeros. The slots must be reserved.
  void write(int64_t slot, const std::byte* rows, int64_t count);
  // The same, going on from slot 0 at the ring's end.
  void write_round(int64_t slot, const std::byte* rows, int64_t count) {
    if (count == 1 && rows != nullptr && row_bytes_ > 0 && row_bytes_ <= kShortCopyBytes)
        [[likely]] {
      write_near(data(slot + 1) + slot * row_bytes_, rows, row_bytes_);
      return;
    }
    const int64_t before_end = std::min(count, home_.capacity - slot);
    write(slot, rows, before_end);
    if (before_end < count)
      write(0, rows == nullptr ? nullptr : rows + before_end * row_bytes_, count - before_end);
  }
  template <class Item>
  void write_item(int64_t slot, const Item& item) {
    write_near(data(slot + 1) + slot * sizeof(Item), reinterpret_cast<const std::byte*>(&item),
               sizeof(Item));
  }
  // Counts scattered reads that may have gone to the disk. Once they have cost about as much as the
  // whole column would, a column that belongs in huge pages is read into them, if all such columns
  // together fit in half of memory.
  static void note_cold_reads(std::span<Column* const> columns, int64_t count);
  // If `generously`, it may take up to a huge page more.
  void reserve(int64_t first_slot, int64_t end_slot, bool generously);
  // A mapping of its own, in which edits stay private.
  Bytes view(int64_t slot, int64_t count);

  // Runs `use` on the open file, unless rows are empty and there is none.
  void with_file(const std::function<void(const os::File&)>& use);

 private:
  [[gnu::always_inline]] static void write_near(std::byte* out, const std::byte* rows,
                                                int64_t bytes) {
    // Later rows will need these lines, and the unlock that follows them waits for every store.
    __builtin_prefetch(out + bytes + 128, 1);
    if (bytes > 64) __builtin_prefetch(out + bytes + 192, 1);
    copy_short(out, rows, bytes);
  }

  void map_anew(const os::File& file, int64_t slots, int64_t room);
  void check(int64_t slots);
  int64_t bytes_worth_loading() const;
  void load_into_huge_pages(int64_t bytes);
  int64_t bytes_to_reserve(int64_t slots) const;
  bool wants_huge_pages(int64_t file_bytes) const;
  bool laps_quickly(int64_t slot);
  bool write_to_huge_pages(int64_t offset, const std::byte* rows, int64_t bytes);

  const ColumnHome& home_;
  const std::string path_;
  const int64_t row_bytes_;
  const Use use_{};
  std::atomic<std::byte*> data_{nullptr};
  std::atomic<int64_t> slots_on_disk_{-1};
  std::atomic<int64_t> cold_reads_{0};

  bool mapping_is_cheaper_ = false;
  int writes_until_trial_ = 0;
  int64_t last_large_slot_ = -1;
  int64_t lap_start_ns_ = 0;
  bool was_lap_short_ = false;

  std::mutex mutex_;
  os::File file_;
  // Outgrown mappings stay, because other threads may be reading through them.
  std::vector<Bytes> mappings_;
  int64_t slots_mapped_ = 0;
};

}  // namespace tdstore::core
