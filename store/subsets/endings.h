// A subset's `last_step`: the rows of the ended episodes whose last row meets some conditions.
#pragma once

#include "store/subsets/id_set.h"
#include "store/subsets/row_test.h"

namespace tdstore::core {

// Members drives it. Each call that returns false says that the read must start again, and may be
// repeated. Each calls `changed` for the rows that it keeps or drops.
class Endings {
 public:
  Endings(Session& session, std::span<const Condition> conditions)
      : session_(session), conditions_(session, conditions) {}

  bool keeps(int64_t id) const { return kept_.contains(id); }

  void forget_all() { kept_ = open_ = {}; }
  void slide_to(IdRange range);
  // Notes which episodes go on in these rows, which are consecutive and new.
  void add_rows(const Reading& reading, IdRange ids);
  // Judges the episodes that end in any of these rows.
  [[nodiscard]] bool judge(const Reading& reading, std::span<const int64_t> ids,
                           const std::function<void(int64_t id)>& changed);
  // Judges the episodes that end_episode() has ended after their rows were added.
  [[nodiscard]] bool judge_late_ends(const Reading& reading,
                                     const std::function<void(int64_t id)>& changed);

 private:
  Session& session_;
  StoredConditions conditions_;
  IdSet kept_;
  IdSet open_;  // the newest row of each episode that has not been judged
  int64_t ends_marked_ = -1;
};

}  // namespace tdstore::core
