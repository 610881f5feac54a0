#include "store/encoded/repeated_row.h"

#include <cstring>
#include <limits>

#include "store/encoded/compression.h"

namespace tdstore::core {

RepeatedRow::RepeatedRow(const Entry& entry, const Rows& example, size_t leaf)
    : coding_(entry), sizes_(example.sizes_of(leaf, coding_, 0)) {
  if (coding_.bytes_of(sizes_, coding_.pieces) > format::kMaxEncodedRowBytes)
    fail<SchemaError>("the example of {} is past the limit of {} bytes for a row",
                      quote(entry.name), format::kMaxEncodedRowBytes);
  if (const StoredPiece* stored = example.stored_of(leaf)) {
    pieces_.assign(stored, stored + coding_.pieces);
    return;
  }
  const std::byte* row = example.columns[leaf];
  for (int64_t i = 0; i < coding_.pieces; ++i) {
    const std::span piece(row, coding_.bytes_of(example.sizes_of(leaf, coding_, i), 1));
    row += piece.size();
    check_encoded(piece,
                  pieces_.emplace_back(encode_piece(piece, coding_, compressed_.emplace_back())));
  }
}

void RepeatedRow::write_pieces(const Home& home, const os::Directory& folder,
                               const Window& window) {
  first_id_ = window.tail;
  rows_per_segment_ = std::min(Segments::rows_per_segment(window.capacity), Segments::kMostRows);
  int64_t bytes = 0;
  for (const StoredPiece& piece : pieces_) bytes += std::ssize(piece.bytes);
  for (int64_t id = window.tail; id < window.head; id += rows_per_segment_) {
    int64_t end = offsets_.emplace_back(0);
    if (bytes == 0) continue;
    os::check_interrupt();
    home.require_space(static_cast<double>(bytes));
    const std::string name = format::segment_file(id);
    os::File file = folder.find_file(name, true, &end);
    if (!file) file = folder.create_file(name);
    if (end + bytes > std::numeric_limits<uint32_t>::max())
      fail<SchemaError>("{} has no room in {} for so large an example; give a smaller one",
                        home.name(), quote(name));
    offsets_.back() = end;
    for (const StoredPiece& piece : pieces_)
      file.write(std::exchange(end, end + std::ssize(piece.bytes)), piece.bytes.data(),
                 std::ssize(piece.bytes));
    if (home.is_durable()) file.sync();
  }
}

void RepeatedRow::write_references(int64_t id, std::byte* out) const {
  const int64_t rows_back = (id - first_id_) % rows_per_segment_;
  int64_t offset = offsets_[(id - first_id_) / rows_per_segment_];
  for (const int64_t* sizes = sizes_; const StoredPiece& piece : pieces_) {
    const format::Reference reference{
        static_cast<uint32_t>(rows_back), static_cast<uint32_t>(offset),
        static_cast<uint32_t>(piece.bytes.size()), rows_back > 0 ? 1U : 0U, piece.hash};
    std::memcpy(out, &reference, sizeof(reference));
    std::copy_n(sizes, coding_.rank, reinterpret_cast<int64_t*>(out + sizeof(reference)));
    offset += std::ssize(piece.bytes);
    sizes += coding_.rank;
    out += coding_.reference_bytes();
  }
}

}  // namespace tdstore::core
