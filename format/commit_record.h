// The commit record: what a store held at its last flush. See spec/store.md.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "format/limits.h"
#include "tdstore/options.h"

namespace tdstore::format {

static_assert(std::endian::native == std::endian::little, "the format is little-endian");

// The live rows [tail, head), and where they are. A growing store has a capacity of kMaxRows.
struct Window {
  int64_t size() const { return head - tail; }
  IdRange ids() const { return {tail, head}; }
  int64_t slot(int64_t id) const { return (id - base) % capacity; }
  // How many of the rows [id, stop) come before the ring's end.
  int64_t run_from(int64_t id, int64_t stop) const {
    return std::min(stop - id, capacity - slot(id));
  }
  // The slots that the files must hold for every live row to be there.
  int64_t extent() const { return size() == 0 ? 0 : std::min(capacity, slot(tail) + size()); }
  bool operator==(const Window&) const = default;

  int64_t capacity = kMaxRows;
  int64_t base = 0;
  int64_t tail = 0;
  int64_t head = 0;
};

// Window::slot for the live rows alone, without a division for each.
class LiveSlots {
 public:
  explicit LiveSlots(const Window& window)
      : offset_(window.slot(window.tail) - window.tail), capacity_(window.capacity) {}
  int64_t operator()(int64_t id) const {
    return id + offset_ - (id + offset_ >= capacity_ ? capacity_ : 0);
  }

 private:
  int64_t offset_;
  int64_t capacity_;
};

// "tdcommit" and "tdcommi2". A store that has features writes the second, so a release that reads
// only version 1 cannot use it even if it has missed the change to the manifest.
inline constexpr uint64_t kCommitMagic = 0x74696D6D6F636474;
inline constexpr uint64_t kCommitMagicWithFeatures = 0x32696D6D6F636474;

// The bytes on disk.
struct Commit {
  uint64_t magic = kCommitMagic;
  int64_t sequence = 0;
  int64_t generation = 0;
  Window window{};
  uint64_t schema_id = 0;  // zero until the schema is fixed
  uint64_t dirty = 0;      // rows may have changed since this record was written
  uint64_t directory_id = 0;
  int64_t time_us = 0;
  float largest_priority = 1;
  uint32_t has_explicit_episodes = 0;  // add_episode() or end_episode() has been called
  uint64_t checksum = 0;
};
static_assert(sizeof(Commit) == 104 && offsetof(Commit, window) == 24 &&
              offsetof(Commit, checksum) == 96);

// The file has two copies, a page apart so that one torn write cannot take both.
inline constexpr int64_t kCommitSlotBytes = 4096;

Commit sealed(Commit commit);
std::optional<Commit> parse_commit(std::span<const std::byte> slot);

}  // namespace tdstore::format
