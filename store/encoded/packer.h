// From the rows of one append to pieces in segments, and references to those.
#pragma once

#include "store/encoded/segments.h"
#include "store/schema/match.h"

namespace tdstore::core {

// The pieces that a handle has stored lately, by the hash of their decoded bytes. Newer pieces push
// out older ones. A hit is only a candidate, whose bytes must be compared.
class RecentPieces {
 private:
  friend class Packer;
  struct Slot {
    uint64_t content_hash = 0;
    Place place{};
  };

  // The caller holds the mutex.
  Slot& slot(uint64_t content_hash) {
    constexpr size_t kSlots = size_t{1} << 17;  // a hundred times the frames of 256 environments
    if (slots_.empty()) slots_.resize(kSlots);
    return slots_[content_hash % kSlots];
  }

  std::mutex mutex_;
  std::vector<Slot> slots_;
};

// Packing:
//  1. Without a lock, look for each piece among the earlier ones of the batch or of this handle:
//     first by hash, and then byte by byte. Encode the pieces that are new, unless they come
//     in their stored form. JPEG loses bits, so such a frame is encoded first, and then compared.
//  2. Under the write mutex, and before any row is evicted, put the new pieces at the end of the
//     open segment, or start another. A piece is shared only while its segment is within reach,
//     which bounds how long one piece can keep a segment on disk.
//  3. Publish the segment's new end. If the writer dies before `head` moves, no row refers to the
//     new bytes.
//  4. Once `head` has moved, remember the pieces for later appends.
class Packer {
 public:
  // Step 1. It borrows `rows`. Throws SchemaError for a row past the limit of size.
  Packer(Segments& segments, RecentPieces& recent, const Reading& reading, const WholeTable& table,
         const Rows& rows);

  // Steps 2 and 3. The result has references in place of the encoded columns.
  const Rows& write(int64_t first_id);
  // Step 4.
  void remember() const;

 private:
  struct Content {
    std::span<const std::byte> bytes;  // with no address for zeros
    const format::Coding* coding;
    uint64_t hash = 0;
    std::optional<Place> place{};
    bool came_stored = false;  // so `bytes` are the stored form already
    StoredPiece stored{};      // what goes into a segment, once prepared
    std::vector<std::byte> compressed{};
  };

  void split_rows();
  void find_repeats();
  void find_stored(const Reading& reading);
  static void prepare(Content& content);

  Segments& segments_;
  RecentPieces& recent_;
  const WholeTable& table_;
  const Rows& rows_;
  std::vector<size_t> leaves_;  // the encoded ones
  int64_t total_bytes_ = 0;
  // One for each piece, a row's all together, and for each the first that has the same bytes.
  std::vector<Content> contents_;
  std::vector<size_t> first_same_;
  Rows packed_;
};

}  // namespace tdstore::core
