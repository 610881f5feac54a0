// The segments: files of pieces, which only grow until they are removed whole.
#pragma once

#include "store/encoded/segment_reader.h"

namespace tdstore::core {

// One handle's access to the segments. Thread-safe, except where a call names a mutex.
class Segments final : public SegmentReader {
 public:
  class Writer;

  // With the reach, this keeps a reference's distance within 32 bits.
  static constexpr int64_t kMostRows = int64_t{1} << 30;
  // After this many rows, a ring of that capacity starts another segment.
  static int64_t rows_per_segment(int64_t capacity);

  explicit Segments(Ring& ring) : SegmentReader(ring, ""), ring_(ring) {}

  // Removes the segments that no live row refers to, if `head` has come far enough since
  // `earlier_head` for that to be worth a look. The caller holds the write mutex. What fails is
  // left for the next time.
  void free_unused(int64_t earlier_head) noexcept;

  // The segment that takes new pieces, or -1.
  int64_t open_segment() const { return shared().after_open.get() - 1; }
  // Syncs the segments that hold pieces of the unflushed rows below `head`. The caller holds the
  // flush mutex, and noted `open_segment` before it noted `head`.
  void sync(int64_t head, int64_t open_segment);
  void forget_syncs() { shared().first_unsynced.set(0); }

 private:
  // ring/first_layout.cc fills these by position, so a new word goes last.
  struct Shared {
    static constexpr Block kBlock = Block::encoded;
    Word after_open;  // the open segment's name plus one, or zero
    Word open_bytes;
    Word freed_below;    // no live row refers to a segment with an earlier name
    Word removed_below;  // the files of the freed segments are gone, up to this name
    Word first_unsynced;
  };
  Bounds bounds(const Reading& reading) const override;
  Shared& shared() const { return ring_.words_to_change<Shared>(); }
  int64_t rows_per_segment() const { return rows_per_segment(ring_.slots()); }
  int64_t reach() const;
  int64_t oldest_in_use(const Window& window) const;

  Ring& ring_;

  // The file that this handle last wrote to. The write mutex guards it.
  int64_t written_name_ = 0;
  os::File written_file_;
};

}  // namespace tdstore::core
