// What one member knows of the rows that it could take. It follows the store, so a row that stays
// held or unfilled for long makes no take look at the later rows again.
#pragma once

#include <unordered_map>

#include "store/episodes/trail.h"
#include "store/rows/session.h"
#include "store/subsets/id_set.h"

namespace tdstore::core {

// The store as one attempt to take sees it, under the write mutex.
struct Scene {
  Session& session;
  const Reading& reading;
  Ledger& ledger;
  const Ledger::Rows& rows;
  const LateKeys::Needs& needs;
};

// A member takes units, which are rows or whole episodes. A unit is known by its last row. Not
// thread-safe.
class Ready {
 public:
  // A row that lacks a fill, and the late table that it lacks.
  struct Lack {
    int64_t id;
    int32_t table;
  };

  explicit Ready(bool whole_episodes) : whole_episodes_(whole_episodes) {}

  // Takes in what has changed, and then new rows until `wanted` units from `first` on seem ready.
  // It stops after a bounded number, so as not to keep the mutex for long.
  void follow(const Scene& scene, int64_t wanted, int64_t first);
  bool has_seen_every_row(const Scene& scene) const { return unseen_ >= scene.rows.window().head; }
  // Skips the open episodes that no writer will go on with. It must have seen every row.
  void skip_cut_episodes(const Scene& scene, bool is_finished);

  // At most this many units from `first` on are ready, since other members may have taken some.
  int64_t most_ready(int64_t first) const { return ready_.size() - ready_.count_below(first); }
  // Puts the rows of the oldest `wanted` of those in `ids`, and returns how many units it found.
  int64_t pick(const Scene& scene, int64_t wanted, int64_t first, std::vector<int64_t>& ids);
  std::optional<Lack> oldest_lack(const Scene& scene);

 private:
  struct EpisodeSeen {
    int64_t last_id;
    bool is_cut = false;
    int64_t lacking_id = kNoRow;  // while this row lacks a fill, other fills change nothing
  };

  void see_new_row(const Scene& scene, int64_t id);
  void see_changed_row(const Scene& scene, int64_t id);
  void see_late_ends(const Scene& scene);
  void end_episode(const Scene& scene, int64_t episode, EpisodeSeen seen);
  // These file the unit as ready, lacking or neither, and leave its rows in `unit_`.
  std::optional<Lack> judge(const Scene& scene, int64_t last_id);
  std::optional<Lack> judge_episode(const Scene& scene, int64_t last_id);
  void skip_episode(const Scene& scene) const;

  const bool whole_episodes_;
  IdSet ready_;
  IdSet lacking_;
  int64_t unseen_ = 0;  // the first row that has never been looked at
  Reading::Updates updates_seen_;
  std::vector<int64_t> changed_;
  std::vector<int64_t> unit_;

  // By episode id.
  std::unordered_map<int64_t, int64_t> open_;  // with the newest row of each
  std::unordered_map<int64_t, EpisodeSeen> ended_;
  size_t crowded_at_ = 0;
  int64_t ends_marked_ = 0;
};

}  // namespace tdstore::core
