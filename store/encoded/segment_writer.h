// Putting the new pieces of one append into segments.
#pragma once

#include "store/encoded/segments.h"

namespace tdstore::core {

// The caller holds the write mutex.
class Segments::Writer {
 public:
  Writer(Segments& segments, int64_t first_id);

  // All of a row's new pieces go to one segment.
  void begin_row(int64_t id);
  // Whether row `id` may refer to a piece that is stored already.
  bool is_in_reach(const Place& place, int64_t id) const;
  // It borrows the bytes until finish().
  Place add(std::span<const std::byte> stored, uint32_t hash);
  void finish();

 private:
  // Pieces that go one after another into one segment.
  struct Run {
    int64_t segment;
    int64_t offset;
    std::vector<std::span<const std::byte>> pieces{};
  };

  void write(const Run& run);

  Segments& segments_;
  Shared& shared_;
  const int64_t rows_per_segment_;
  const int64_t reach_;
  int64_t end_ = 0;  // of the last run
  int64_t bytes_ = 0;
  std::vector<Run> runs_;
};

}  // namespace tdstore::core
