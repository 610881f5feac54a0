#include "store/encoded/segment_writer.h"

#include <cstring>

#include "store/memory/buffer_pool.h"
#include "store/tree/source.h"

namespace tdstore::core {
namespace {

constexpr int64_t kLeastSegmentBytes = int64_t{16} << 10;
constexpr int64_t kFullSegmentBytes = int64_t{256} << 20;
constexpr int64_t kWriteBytes = int64_t{1} << 20;

}  // namespace

// No row before `first_id` can refer to a segment of that name, so starting one there is always
// safe. That is how a writer goes on after one that died with that segment, or a later one, open.
Segments::Writer::Writer(Segments& segments, int64_t first_id)
    : segments_(segments),
      shared_(segments.shared()),
      rows_per_segment_(segments.rows_per_segment()),
      reach_(segments.reach()) {
  const int64_t open = segments.open_segment();
  const bool can_go_on = open >= shared_.freed_below.get() && open < first_id;
  end_ = can_go_on ? shared_.open_bytes.get() : 0;
  runs_.push_back({can_go_on ? open : first_id, end_});
}

void Segments::Writer::begin_row(int64_t id) {
  const int64_t rows = id - runs_.back().segment;
  if (rows == 0 || (rows < kMostRows &&
                    end_ < (rows < rows_per_segment_ ? kFullSegmentBytes : kLeastSegmentBytes)))
    return;
  runs_.push_back({id, 0});
  end_ = 0;
}

bool Segments::Writer::is_in_reach(const Place& place, int64_t id) const {
  return place.segment == runs_.back().segment ||
         place.segment >= std::max(id - reach_, shared_.freed_below.get());
}

Place Segments::Writer::add(std::span<const std::byte> stored, uint32_t hash) {
  if (!stored.empty()) runs_.back().pieces.push_back(stored);
  bytes_ += std::ssize(stored);
  return {runs_.back().segment, std::exchange(end_, end_ + std::ssize(stored)), std::ssize(stored),
          hash};
}

void Segments::Writer::write(const Run& run) {
  if (run.pieces.empty()) return;
  if (!segments_.written_file_ || segments_.written_name_ != run.segment) {
    const os::Directory& folder = segments_.ring_.home().folder;
    const std::string name = format::segment_file(run.segment);
    os::File file = run.offset > 0 ? folder.open_file(name, true) : folder.find_file(name, true);
    if (run.offset > 0 && file.status().size < run.offset)
      fail_short(file.path(), file.status().size, run.offset);
    segments_.written_file_ = file ? std::move(file) : folder.create_file(name);
    segments_.written_name_ = run.segment;
  }
  const int64_t room = std::min(bytes_, kWriteBytes);
  const Bytes buffer = allocate_bytes(room);
  int64_t offset = run.offset;
  int64_t buffered = 0;
  const auto put = [&](const std::byte* bytes, int64_t size) {
    segments_.written_file_.write(std::exchange(offset, offset + size), bytes, size);
  };
  for (const std::span<const std::byte> piece : run.pieces) {
    if (buffered + std::ssize(piece) > room) put(buffer.get(), std::exchange(buffered, 0));
    if (std::ssize(piece) >= room) {
      put(piece.data(), std::ssize(piece));
    } else {
      std::memcpy(buffer.get() + std::exchange(buffered, buffered + std::ssize(piece)),
                  piece.data(), piece.size());
    }
  }
  put(buffer.get(), buffered);
}

void Segments::Writer::finish() {
  constexpr int64_t kSpaceCheckBytes = int64_t{32} << 10;
  if (runs_.size() > 1 || runs_[0].offset / kSpaceCheckBytes != end_ / kSpaceCheckBytes ||
      runs_[0].offset == 0)
    segments_.ring_.home().require_space(static_cast<double>(bytes_ + kSpaceCheckBytes));
  for (const Run& run : runs_) write(run);
  if (segments_.open_segment() != runs_.back().segment) shared_.after_open.set(0);
  os::step("append: after the pieces");
  shared_.open_bytes.set(end_);
  shared_.after_open.set(runs_.back().segment + 1);
}

}  // namespace tdstore::core
