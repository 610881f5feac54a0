// From the rows of one append to pieces in segments, and references to those.
#pragma once

#include "store/schema/match.h"
#include "store/session/session.h"

namespace tdstore::core {

// Packing:
//  1. Without a lock, find each piece among the earlier ones of the batch or of this handle: first
//     by hash, and then byte by byte. Compress those that are new.
//  2. Under the write mutex, and before any row is evicted, put the new pieces at the end of the
//  open
//     segment, or start another. A piece is shared only while it is within reach, which bounds how
//     long it can keep its segment.
//  3. Publish the segment's new end. After a death before `head` moves, no row refers to the bytes.
//  4. Once `head` has moved, remember the pieces for later appends.
class Packer {
 public:
  // Step 1. It borrows `rows`. Throws SchemaError for a row past the limit of size.
  Packer(Session& session, const WholeTable& table, const Rows& rows);

  // Steps 2 and 3. The result has references in place of the encoded columns.
  Rows write(int64_t first_id);
  void remember() const;

 private:
  struct Content {
    std::span<const std::byte> bytes;  // with no address for zeros
    const format::Coding* coding;
    uint64_t hash = 0;
    std::optional<Place> place{};
    // What goes into a segment, once prepared: the bytes, or their compressed form.
    std::span<const std::byte> stored{};
    uint32_t stored_hash = 0;
    std::unique_ptr<std::byte[]> compressed{};
  };

  void split_rows();
  void find_repeats();
  void find_stored();
  static void prepare(Content& content);

  Session& session_;
  const WholeTable& table_;
  const Rows& rows_;
  std::vector<size_t> leaves_;  // the encoded ones
  int64_t total_bytes_ = 0;
  // One for each piece, a row's all together, and for each the first that has the same bytes.
  std::vector<Content> contents_;
  std::vector<size_t> first_same_;
};

}  // namespace tdstore::core
