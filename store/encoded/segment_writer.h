// Filling, syncing and freeing segments.
#pragma once

#include "store/session/session.h"

namespace tdstore::core {

// The pieces of one append. The caller holds the write mutex.
class SegmentWriter {
 public:
  SegmentWriter(Session& session, int64_t first_id);

  // A row's new pieces all go to one segment.
  void begin_row(int64_t id);
  // Whether row `id` may refer to a piece that is stored already.
  bool is_in_reach(const Place& place, int64_t id) const;
  // It borrows the bytes until finish().
  Place add(std::span<const std::byte> stored, uint32_t hash);
  void finish();

 private:
  struct Run {
    int64_t segment;
    int64_t offset;
    std::vector<std::span<const std::byte>> pieces{};
  };

  void write(const Run& run);

  Session& session_;
  int64_t end_ = 0;  // of the last run
  int64_t bytes_ = 0;
  std::vector<Run> runs_;
};

// Removes the segments that no live row refers to, if `head` has come far enough since
// `earlier_head` for that to be worth a look. The caller holds the write mutex. What fails is left
// for the next time.
void free_segments(Session& session, int64_t earlier_head) noexcept;

// Syncs the segments that hold pieces of the unflushed rows below `head`. The caller holds the
// flush mutex, and noted `open_segment` before `head`.
void sync_segments(Session& session, int64_t head, int64_t open_segment);

void for_each_segment(const Session& session,
                      const std::function<void(int64_t, const os::File&)>& visit,
                      IdRange names = {0, format::kMaxRows});

}  // namespace tdstore::core
