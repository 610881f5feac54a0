// The segments of one late table.
#pragma once

#include "store/encoded/segment_reader.h"

namespace tdstore::core {

// Fills come in any order, so a segment holds the pieces of a fixed range of ids, and is named
// after the first of them. It goes once `tail` has passed that range.
class LateSegments final : public SegmentReader {
 public:
  class Writer;

  LateSegments(Ring& ring, int32_t table);

  // The caller holds the write mutex. What fails is left for the next time.
  void free_unused() noexcept;

 private:
  Bounds bounds(const Reading& reading) const override;
  int64_t start_of_range(int64_t id) const { return id - id % range_rows_; }

  Ring& ring_;
  const int64_t range_rows_;
  // The file that this handle last wrote to. The write mutex guards it.
  int64_t written_name_ = -1;
  os::File written_file_;
};

// Puts the pieces of one fill at the ends of their segments. The caller holds the write mutex.
class LateSegments::Writer {
 public:
  explicit Writer(LateSegments& segments) : segments_(segments) {}

  void begin_row(int64_t id);
  Place add(const StoredPiece& piece);
  void finish() { write(std::exchange(buffer_, {})); }

 private:
  void open(int64_t name);
  void write(std::span<const std::byte> bytes);

  LateSegments& segments_;
  int64_t name_ = -1;
  int64_t file_bytes_ = 0;
  std::vector<std::byte> buffer_;  // what comes after those
};

}  // namespace tdstore::core
