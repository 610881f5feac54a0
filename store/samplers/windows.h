// Keys that come from several steps around each drawn row, which is called the anchor.
#pragma once

#include "store/episodes/gaps.h"
#include "store/episodes/step_finder.h"
#include "store/rows/driver.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// An anchor's path has the row to copy for each distinct offset, in the order of the offsets. Three
// numbers follow: the lowest and the highest offset inside the episode, and the oldest of the rows.
// Not thread-safe.
class Windows {
 public:
  // Takes the windows' keys out of `anchor_keys`, gives them their shapes in `schema`, and adds
  // their masks to it.
  Windows(std::span<const KeyWindow> windows, const std::optional<std::string>& mask_key,
          const std::shared_ptr<Schema>& schema, Selection& anchor_keys);

  int64_t path_size() const { return std::ssize(offsets_) + 3; }
  static std::span<const int64_t> rows_of(std::span<const int64_t> path) {
    return path.first(path.size() - 3);
  }
  int64_t item_bytes() const { return item_bytes_; }
  int64_t lowest_offset() const { return offsets_.front(); }
  int64_t highest_offset() const { return offsets_.back(); }

  void begin_batch(const Trail& trail) { gaps_.follow(trail); }
  void prefetch(const Trail& trail, int64_t id) const;
  // Fills the path of row `id`. False if it needs a step that is evicted or not yet written.
  bool trace(StepFinder& finder, int64_t id, std::span<int64_t> path);
  // Adds a line for each distinct list of offsets, fills the masks, and notes the oldest rows.
  void add_to(Plan& plan, std::span<const int64_t> paths, const Allocator& allocator) const;

 private:
  // The keys that share a list of offsets.
  struct Line {
    std::vector<int64_t> offsets;
    std::vector<int32_t> places{};  // in a path
    Selection keys{};
    std::vector<int32_t> masks{};  // positions in the schema
  };

  template <int kDirection>
  std::optional<int64_t> walk(StepFinder& finder, int64_t id, std::span<int64_t> path) const;

  std::vector<Line> lines_;
  std::vector<int64_t> offsets_{0};  // sorted and distinct, with the anchor's
  int64_t anchor_place_ = 0;
  int64_t item_bytes_ = 0;
  Gaps gaps_;
};

}  // namespace tdstore::core
