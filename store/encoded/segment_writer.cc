#include "store/encoded/segment_writer.h"

#include <cstring>

#include "store/memory/buffer_pool.h"
#include "store/session/reserve.h"
#include "store/tree/source.h"

namespace tdstore::core {
namespace {

constexpr int64_t kSegmentsPerRing = 64;
constexpr int64_t kLeastSegmentBytes = int64_t{16} << 10;
constexpr int64_t kFullSegmentBytes = int64_t{256} << 20;
// With the reach, this keeps a reference's distance within 32 bits.
constexpr int64_t kMostSegmentRows = int64_t{1} << 30;
constexpr int64_t kWriteBytes = int64_t{1} << 20;

int64_t segment_rows(const Session& session) {
  return std::max<int64_t>(session.capacity / kSegmentsPerRing, 1);
}

// Far enough for several steps of every environment, and near enough that a piece which never
// changes keeps only a small part of the ring's worth of dead ones.
int64_t reach_rows(const Session& session) {
  return std::clamp<int64_t>(session.capacity / 8, std::min<int64_t>(session.capacity / 2, 256),
                             1 << 18);
}

// A row refers to the segment that was open when it was written, or to one that began within its
// reach. So rows further than that from `tail`, and rows to come, keep nothing older than these do.
int64_t oldest_segment_in_use(Session& session, const Window& window) {
  int64_t oldest = window.tail;
  for (const Selection::Leaf& leaf : session.table()->whole().leaves) {
    if (leaf.coding == nullptr) continue;
    const std::byte* rows = leaf.column->data(window.extent());
    const int64_t stop =
        std::min(window.head, window.tail + (leaf.coding->is_shared ? reach_rows(session) : 0) + 1);
    for (int64_t id = window.tail; id < stop; ++id) {
      const std::byte* row = rows + window.slot(id) * leaf.column->row_bytes();
      for (int64_t piece = 0; piece < leaf.coding->pieces; ++piece) {
        const auto* reference = reinterpret_cast<const format::Reference*>(
            row + piece * leaf.coding->reference_bytes());
        oldest = std::min(oldest, id - reference->rows_back);
      }
    }
  }
  return oldest;
}

// The latest name that is not past row `id`, or 0.
int64_t segment_at(const Session& session, int64_t id) {
  int64_t latest = 0;
  for (const std::string& name : session.folder.list()) {
    const int64_t segment = format::parse_segment_file(name).value_or(0);
    if (segment <= id) latest = std::max(latest, segment);
  }
  return latest;
}

}  // namespace

// No row before `first_id` can refer to a segment of that name, so starting one there is always
// safe. That is the way on from a writer that died with that segment, or a later one, open.
SegmentWriter::SegmentWriter(Session& session, int64_t first_id) : session_(session) {
  const LiveState& live = session.live();
  const int64_t open = live.open_segment();
  const bool can_go_on = open >= live.freed_below.get() && open < first_id;
  end_ = can_go_on ? live.open_segment_bytes.get() : 0;
  runs_.push_back({can_go_on ? open : first_id, end_});
}

void SegmentWriter::begin_row(int64_t id) {
  const int64_t rows = id - runs_.back().segment;
  if (rows == 0 ||
      (rows < kMostSegmentRows &&
       end_ < (rows < segment_rows(session_) ? kFullSegmentBytes : kLeastSegmentBytes)))
    return;
  runs_.push_back({id, 0});
  end_ = 0;
}

bool SegmentWriter::is_in_reach(const Place& place, int64_t id) const {
  return place.segment == runs_.back().segment ||
         place.segment >= std::max(id - reach_rows(session_), session_.live().freed_below.get());
}

Place SegmentWriter::add(std::span<const std::byte> stored, uint32_t hash) {
  if (!stored.empty()) runs_.back().pieces.push_back(stored);
  bytes_ += std::ssize(stored);
  return {runs_.back().segment, std::exchange(end_, end_ + std::ssize(stored)), std::ssize(stored),
          hash};
}

void SegmentWriter::write(const Run& run) {
  if (run.pieces.empty()) return;
  Session::OpenSegment& open = session_.open_segment;
  if (!open.file || open.name != run.segment) {
    const std::string name = format::segment_file(run.segment);
    os::File file = run.offset > 0 ? session_.folder.open_file(name, true)
                                   : session_.folder.find_file(name, true);
    if (run.offset > 0 && file.status().size < run.offset)
      fail_short(file.path(), file.status().size, run.offset);
    open = {run.segment, file ? std::move(file) : session_.folder.create_file(name)};
  }
  const int64_t room = std::min(bytes_, kWriteBytes);
  const Bytes buffer = allocate_bytes(room);
  int64_t offset = run.offset;
  int64_t buffered = 0;
  const auto put = [&](const std::byte* bytes, int64_t size) {
    open.file.write(std::exchange(offset, offset + size), bytes, size);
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

void SegmentWriter::finish() {
  constexpr int64_t kSpaceCheckBytes = int64_t{32} << 10;
  if (runs_.size() > 1 || runs_[0].offset / kSpaceCheckBytes != end_ / kSpaceCheckBytes ||
      runs_[0].offset == 0)
    require_space(session_, static_cast<double>(bytes_ + kSpaceCheckBytes));
  for (const Run& run : runs_) write(run);
  LiveState& live = session_.live();
  if (live.open_segment() != runs_.back().segment) live.after_open_segment.set(0);
  os::step("append: after the pieces");
  live.open_segment_bytes.set(end_);
  live.after_open_segment.set(runs_.back().segment + 1);
}

void for_each_segment(const Session& session,
                      const std::function<void(int64_t, const os::File&)>& visit, IdRange names) {
  for (const std::string& name : session.folder.list()) {
    const std::optional<int64_t> segment = format::parse_segment_file(name);
    if (!segment || *segment < names.start || *segment >= names.stop) continue;
    if (const os::File file = session.folder.find_file(name, true)) visit(*segment, file);
  }
}

// Other processes may have a segment mapped, which would keep its blocks. So they are given back
// first, and those readers see zeros in rows that they will find evicted.
void free_segments(Session& session, int64_t earlier_head) noexcept {
  LiveState& live = session.live();
  const Window window = session.window();
  const int64_t period = segment_rows(session);
  if (window.size() > 0 && (window.tail == 0 || window.head / period == earlier_head / period))
    return;
  try {
    int64_t oldest = oldest_segment_in_use(session, window);
    if (oldest <= live.removed_below) return;
    // Damaged references must not cost the segment of their whole neighbours.
    if (window.size() > 0) oldest = std::min(oldest, segment_at(session, window.tail));
    if (oldest > live.freed_below.get()) live.freed_below.set_before_writing(oldest);
    os::step("free: before the files");
    for_each_segment(session,
                     [&](int64_t segment, const os::File& file) {
                       file.release_blocks();
                       session.folder.remove(format::segment_file(segment));
                     },
                     {0, oldest});
    live.removed_below = oldest;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the append has succeeded
  }
}

void sync_segments(Session& session, int64_t head, int64_t open_segment) {
  LiveState& live = session.live();
  for_each_segment(session,
                   [&](int64_t /*name*/, const os::File& file) { session.sync_rows(file); },
                   {live.first_unsynced_segment, head});
  session.sync_rows(session.folder);
  // Later rows write to that segment, or to one that they start.
  if (open_segment >= 0) live.first_unsynced_segment = std::min(open_segment, head);
}

}  // namespace tdstore::core
