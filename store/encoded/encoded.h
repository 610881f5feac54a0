// The part that stores ragged, text, shared and compressed keys. Their bytes lie as pieces in
// segments, and the ring holds only a reference to each piece.
#pragma once

#include "store/encoded/packer.h"
#include "store/encoded/stored.h"
#include "store/encoded/unpack.h"
#include "store/ring/part.h"

namespace tdstore::core {

// Encoded::copy, for those of the keys that are in one late table, or for the store's own.
void copy_encoded_keys(Ring& ring, SegmentReader& segments, int32_t late_table,
                       const Reading& reading, const Selection& selection,
                       std::span<const int64_t> ids, Batch& out, DecodedPieces* decoded);

// Thread-safe.
class Encoded : public Part {
 public:
  class Append;

  explicit Encoded(Ring& ring) : ring_(ring), segments_(ring) {}

  // Does for the encoded keys what Reading::copy does for the others. The calls that fill one batch
  // may share `decoded`, so that each piece is decoded once.
  void copy(const Reading& reading, const Selection& selection, std::span<const int64_t> ids,
            Batch& out, DecodedPieces* decoded = nullptr) {
    copy_encoded_keys(ring_, segments_, kNotLate, reading, selection, ids, out, decoded);
  }
  // Follows references that the caller has copied, and returns the pieces that cannot be read.
  std::vector<LostPiece> check(const Reading& reading, const Unpack& job) {
    return unpack(segments_, ring_.paging(), reading, job);
  }
  // The same, and `out` receives each column's pieces as they are stored.
  std::vector<LostPiece> copy_stored(const Reading& reading, const Unpack& job,
                                     std::vector<StoredColumn>& out) {
    return core::copy_stored(segments_, ring_.paging(), reading, job, out);
  }
  // After all rows have been dropped durably. The caller holds the write mutex.
  void free_segments();

  void begin_flush() { open_before_flush_ = segments_.open_segment(); }
  void sync(const Window& window);
  void repair(const Window& window);
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);

 private:
  bool is_used() { return ring_.table() != nullptr && ring_.table()->whole().has_encoded; }

  Ring& ring_;
  Segments segments_;
  RecentPieces recent_;
  int64_t open_before_flush_ = -1;  // guarded by the flush mutex
};

class Encoded::Append : public PartOfAppend {
 public:
  // It borrows `rows`. Throws SchemaError for a row that is past the limit of size.
  Append(Encoded& encoded, const WholeTable& table, const Rows& rows) : encoded_(encoded) {
    if (table.has_encoded) prepare(table, rows);
  }

  void reserve(NewRows& added) {
    if (packer_) added.rows = &packer_->write(added.first_id);
  }
  void tidy(const NewRows& added) {
    if (!packer_) return;
    packer_->remember();
    encoded_.segments_.free_unused(added.first_id);
  }

 private:
  void prepare(const WholeTable& table, const Rows& rows);

  Encoded& encoded_;
  // Not an optional, which GCC fills with zeros: that took a tenth of the time to add a row.
  std::unique_ptr<Packer> packer_;
};

}  // namespace tdstore::core
