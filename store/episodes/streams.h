// The episodes that one handle is in the middle of, and the links that its next rows get.
#pragma once

#include <algorithm>
#include <set>
#include <span>
#include <unordered_map>
#include <vector>

#include "format/golden_ratio.h"
#include "format/row_marks.h"
#include "store/schema/episode_rule.h"

namespace tdstore::core {

using format::kNoRow;
using format::Link;

// Where a write's rows go.
struct Placement {
  enum class Kind : uint8_t {
    steps,    // they continue their streams
    episode,  // they are one whole episode
    apart,    // each is an episode of its own
  };

  Kind kind = Kind::steps;
  std::span<const int64_t> streams{};  // none for stream 0, one for all rows, or one for each
  bool lacks_start = false;            // of the episodes that begin without an end before them
};

// Not thread-safe: the write mutex guards it.
class Streams {
 public:
  Streams() = default;
  Streams(Streams&&) = default;  // a copy's `last_used_` would point into the original
  Streams& operator=(Streams&&) = default;

  // Links rows that will get the ids from `first_id`. `columns` has the rows of each leaf.
  void link(const EpisodeRule& rule, std::span<const std::byte* const> columns,
            const Placement& placement, int64_t first_id, std::span<Link> out);
  // Takes back the last call of link(), because its rows were not written.
  void unlink();
  // Forgets the stream's episodes, and gives their last rows.
  std::vector<int64_t> end(int64_t stream);
  // Bounds the memory of episodes that never end, by forgetting those with no row from `tail` on.
  void forget_evicted(int64_t tail) {
    if (open_.size() < crowded_at_) return;
    forget_before(tail);
    crowded_at_ = std::max(crowded_at_, 2 * open_.size());
  }
  void forget_before(int64_t id);  // the episodes that have no row from this one on

  // The number that the links carry. A handle has one from its first append.
  std::optional<uint32_t> writer() const { return writer_; }
  void set_writer(uint32_t number) { writer_ = number; }
  // For imported data that starts in the middle of a run. An episode is then taken to have begun
  // earlier, unless another episode has just ended and so made room for it.
  void assume_earlier_rows() { ends_unmatched_ = 0; }

 private:
  struct Name {
    bool operator==(const Name&) const = default;
    size_t operator()(const Name& name) const {
      return name.stream * format::kGoldenRatio + name.label;
    }

    int64_t stream;
    uint64_t label;
  };

  using Open = std::unordered_map<Name, Link, Name>;

  static Name name_of(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                      std::span<const int64_t> streams, int64_t row);
  std::pair<Open::iterator, bool> open(const Name& name, const Link& first);
  Open::iterator close(Open::iterator episode);
  bool link_next_step(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                      const Placement& placement, int64_t id, Link& out);
  void link_any(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                const Placement& placement, int64_t first_id, std::span<Link> out);

  std::optional<uint32_t> writer_;
  // After assume_earlier_rows(), this counts the ends that no start has matched yet.
  std::optional<int64_t> ends_unmatched_;
  // Episodes by name, each with the link that its next row gets.
  Open open_;
  Open::value_type* last_used_ = nullptr;  // in `open_`, whose nodes stay in place
  // The names in `open_` whose labels are not zero, so that end() need not search all streams.
  std::set<std::pair<int64_t, uint64_t>> labelled_;
  std::vector<std::pair<Name, std::optional<Link>>> replaced_;
  size_t crowded_at_ = 1 << 16;
};

}  // namespace tdstore::core
