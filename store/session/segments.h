// A handle's view of the segment files, which only grow until they are removed whole.
#pragma once

#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "store/os/directory.h"

namespace tdstore::core {

// Where a piece is stored.
struct Place {
  int64_t segment = 0;
  int64_t offset = 0;
  int64_t size = 0;
  uint32_t hash = 0;
};

// Thread-safe.
class Segments {
 public:
  // Gives each place's bytes, or null if its file is missing or too short. `keep` receives what
  // keeps them mapped. Segments below `freed_below` are gone, and in another `generation` a name
  // may be another file's.
  std::vector<const std::byte*> find(const os::Directory& folder, int64_t generation,
                                     int64_t freed_below, std::span<const Place> places,
                                     std::vector<Bytes>& keep);

 private:
  struct Mapped {
    Bytes bytes;
    int64_t mapped_bytes = 0;
    int64_t file_bytes = 0;
    uint64_t kept_by_call = 0;
  };

  std::mutex mutex_;
  int64_t generation_ = 0;
  uint64_t calls_ = 0;
  std::map<int64_t, Mapped> mapped_;
};

}  // namespace tdstore::core
