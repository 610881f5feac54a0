// Finding pieces in segments, which are files that only grow until they are removed whole.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "store/ring/reading.h"

namespace tdstore::core {

// Where a piece is stored. A segment's name is the id of the first row that could write to it.
struct Place {
  int64_t segment = 0;
  int64_t offset = 0;
  int64_t size = 0;
  uint32_t hash = 0;
};

// The store's own keys have one family of segments, and each late table has another. Thread-safe.
class SegmentReader {
 public:
  SegmentReader(const SegmentReader&) = delete;
  SegmentReader& operator=(const SegmentReader&) = delete;

  // Gives each place's bytes, or null if its file is missing or too short. `keep` receives what
  // keeps those bytes mapped.
  std::vector<const std::byte*> find(const Reading& reading, std::span<const Place> places,
                                     std::vector<Bytes>& keep);
  std::string file_name(int64_t segment) const { return prefix_ + format::segment_file(segment); }
  std::vector<int64_t> list(IdRange names) const;
  void for_each_file(const std::function<void(const os::File&)>& visit, IdRange names) const;

 protected:
  struct Bounds {
    int64_t freed_below;  // no live row refers to a segment with an earlier name
    IdRange open;         // the names of the segments that may grow
  };

  // `prefix` begins the names of the family's files.
  SegmentReader(Ring& ring, std::string prefix) : home_(ring.home()), prefix_(std::move(prefix)) {}
  ~SegmentReader() = default;

  virtual Bounds bounds(const Reading& reading) const = 0;
  // Another process may have the segment mapped, which would keep its blocks after its removal. So
  // the blocks are given back first. That process then reads zeros, in rows that it finds evicted.
  void remove(int64_t segment) const;

 private:
  struct Mapped {
    Bytes bytes;
    int64_t mapped_bytes = 0;
    int64_t file_bytes = 0;
    uint64_t kept_by_call = 0;
  };

  const Home& home_;
  const std::string prefix_;
  std::mutex mutex_;
  int64_t generation_ = 0;
  uint64_t calls_ = 0;
  std::map<int64_t, Mapped> mapped_;
};

}  // namespace tdstore::core
