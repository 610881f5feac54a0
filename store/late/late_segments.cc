#include "store/late/late_segments.h"

#include <bit>

#include "format/text.h"

namespace tdstore::core {

// A ring keeps the pieces of up to a quarter more rows than are live.
LateSegments::LateSegments(Ring& ring, int32_t table)
    : SegmentReader(ring, format::late_prefix(table)),
      ring_(ring),
      range_rows_(static_cast<int64_t>(
          std::bit_floor<uint64_t>(std::clamp<int64_t>(ring.slots() / 4, 1, 1 << 16)))) {}

LateSegments::Bounds LateSegments::bounds(const Reading& reading) const {
  return {start_of_range(reading.window().tail), {0, format::kMaxRows}};
}

void LateSegments::free_unused() noexcept {
  const int64_t first_in_use = start_of_range(ring_.window().tail);
  try {
    if (first_in_use == 0) return;
    for (const int64_t segment : list({0, first_in_use})) remove(segment);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the files are only litter
  }
}

void LateSegments::Writer::open(int64_t name) {
  if (name == name_) return;
  finish();
  if (segments_.written_name_ != name) {
    const os::Directory& folder = segments_.ring_.home().folder;
    os::File file = folder.find_file(segments_.file_name(name), true);
    if (!file) {
      segments_.free_unused();
      file = folder.create_file(segments_.file_name(name));
    }
    segments_.written_file_ = std::move(file);
    segments_.written_name_ = name;
  }
  file_bytes_ = segments_.written_file_.status().size;
  name_ = name;
}

// An offset has 32 bits. So a row whose segment is full goes to that of a quarter of its range, and
// so on down to the segment that is named after the row itself, which always has room for it.
void LateSegments::Writer::begin_row(int64_t id) {
  constexpr int64_t kFullBytes = int64_t{1} << 31;
  for (int64_t rows = segments_.range_rows_;; rows = std::max<int64_t>(rows / 4, 1)) {
    open(id - id % rows);
    if (name_ == id || file_bytes_ + std::ssize(buffer_) < kFullBytes) return;
  }
}

void LateSegments::Writer::write(std::span<const std::byte> bytes) {
  constexpr int64_t kSpaceCheckBytes = int64_t{256} << 10;
  if (bytes.empty()) return;
  const int64_t end = file_bytes_ + std::ssize(bytes);
  if (end / kSpaceCheckBytes != file_bytes_ / kSpaceCheckBytes)
    segments_.ring_.home().require_space(static_cast<double>(bytes.size()));
  segments_.written_file_.write(file_bytes_, bytes.data(), std::ssize(bytes));
  file_bytes_ = end;
}

Place LateSegments::Writer::add(const StoredPiece& piece) {
  constexpr size_t kBufferBytes = size_t{128} << 10;
  const int64_t offset = file_bytes_ + std::ssize(buffer_);
  if (offset > UINT32_MAX) {
    fail<UnsupportedError>(
        "{} is full of the pieces of fills that were cut short; a snapshot() leaves those out",
        quote(segments_.written_file_.path()));
  }
  if (buffer_.size() + piece.bytes.size() > kBufferBytes) finish();
  if (piece.bytes.size() > kBufferBytes) {
    write(piece.bytes);
  } else {
    buffer_.insert(buffer_.end(), piece.bytes.begin(), piece.bytes.end());
  }
  return {name_, offset, std::ssize(piece.bytes), piece.hash};
}

}  // namespace tdstore::core
