// A run is as many chosen rows as are consecutive steps of one episode. Imports and exports keep
// runs apart, so that no two steps come to look consecutive that were not.
#pragma once

#include "store/convert/episode_check.h"
#include "store/convert/episodes.h"

namespace tdstore::convert {

// It takes 8 bytes of memory for each chosen row, and 24 for each run.
class Runs {
 public:
  struct Run {
    int64_t stop = 0;        // where its rows end in `positions_`
    int64_t label = 0;       // its episode's id, or for a later run the id of its first row
    bool has_start = false;  // it begins with its episode's first step
    bool has_end = false;    // a flag or a call ended its episode at its last row
  };

  // With `is_reversed`, the rows will be written newest first, so each is a run by itself. Throws
  // EvictedError if a chosen row has gone.
  Runs(const Episodes& episodes, const Source& source, const RowList& rows, bool is_reversed);
  // For a source without episodes, in which each row follows the one before it.
  Runs(const Source& source, const RowList& rows);

  // Episode after episode.
  const std::vector<Run>& all() const { return runs_; }
  Positions rows_of(const Run& run) const;
  bool has_gaps() const { return has_gaps_; }  // whether any episode has several runs

 private:
  std::vector<Run> runs_;
  std::vector<int64_t> positions_;
  bool has_gaps_ = false;
};

// The rows of some runs, with each one's label in the key collector/traj_ids.
struct LabelledRows {
  enum class Order : uint8_t { by_episode, oldest_first, newest_first };

  // A key of that name which `inner` has stays as it is, unless `replaces_labels`.
  LabelledRows(std::unique_ptr<Source> inner, const Runs& runs, Order order, bool replaces_labels);

  std::unique_ptr<Source> source;
  EpisodeDigest digest;  // of the runs, by their positions in `source`
};

}  // namespace tdstore::convert
