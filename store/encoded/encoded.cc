#include "store/encoded/encoded.h"

#include "store/memory/buffer_pool.h"

namespace tdstore::core {

void Encoded::Append::prepare(const WholeTable& table, const Rows& rows) {
  packer_ = std::make_unique<Packer>(encoded_.segments_, encoded_.recent_, Reading(encoded_.ring_),
                                     table, rows);
}

// Reading encoded keys:
//  1. Copy the references. Those of rows that are no longer whole may be torn, and are not
//     followed.
//  2. Decode the pieces. A segment is freed only after every row that refers to it is evicted, so
//     the caller's own check that the rows are whole covers this step too.
void copy_encoded_keys(Ring& ring, SegmentReader& segments, int32_t late_table,
                       const Reading& reading, const Selection& selection,
                       std::span<const int64_t> ids, Batch& out, DecodedPieces* decoded) {
  std::vector<References> columns;
  std::vector<GatherColumn> copies;
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (leaf.coding == nullptr || leaf.late_table != late_table) continue;
    const int64_t width = leaf.column->row_bytes();
    columns.push_back({&leaf, allocate_bytes(std::ssize(ids) * width)});
    copies.push_back(
        {leaf.column->data(reading.window().extent()), columns.back().rows.get(), width});
  }
  if (columns.empty()) return;
  std::vector<int64_t> slots(ids.size());
  std::ranges::transform(ids, slots.begin(), format::LiveSlots(reading.window()));
  gather_paged(ring.paging(), copies, slots);
  std::vector<bool> is_wanted(ids.size());
  const int64_t oldest_whole = reading.oldest_whole();
  for (size_t i = 0; i < ids.size(); ++i) is_wanted[i] = ids[i] >= oldest_whole;
  os::step("read: before the pieces");
  for (const LostPiece& lost :
       unpack(segments, ring.paging(), reading, {columns, ids, is_wanted, false, &out, decoded})) {
    if (!reading.is_whole(lost.id)) continue;
    fail<CorruptError>(
        "{} of row {} cannot be read: {} is missing, short or damaged, or the reference to it is; "
        "`tdstore recover` saves the whole rows",
        quote_key(key_of(*selection.schema, lost.leaf->position)), lost.id,
        quote(ring.home().folder.path_of(segments.file_name(lost.segment))));
  }
}

void Encoded::free_segments() {
  if (is_used()) segments_.free_unused(0);
}

void Encoded::sync(const Window& window) {
  if (ring_.home().is_durable() && is_used()) segments_.sync(window.head, open_before_flush_);
}

// The segments of a copy may not be on disk yet.
void Encoded::repair(const Window& window) {
  if (ring_.home().is_durable())
    segments_.for_each_file([&](const os::File& file) { ring_.sync(file); }, {0, window.head});
}

void Encoded::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  segments_.for_each_file(rewrite, {0, format::kMaxRows});
  segments_.forget_syncs();
}

}  // namespace tdstore::core
