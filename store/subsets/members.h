// The rows of a store that meet a subset's rule, kept up as rows come, go and change.
#pragma once

#include <memory>

#include "store/rows/session.h"
#include "store/subsets/id_set.h"
#include "tdstore/core/subset.h"

namespace tdstore::core {

// Each user, such as a sampler's policy, has its own. It belongs to one session, and is not
// thread-safe.
class Members {
 public:
  // The rows that have joined or left the subset, other than by being appended or evicted.
  struct Changes {
    bool are_unknown = false;  // then look at every row again
    std::vector<int64_t> ids;  // some may come twice, or have been evicted since
  };

  // Throws as Subset's constructor does. It reads no row.
  Members(Session& session, const SubsetRule& rule);
  ~Members();

  // Makes ids() the rows of the reading's window that meet the rule, as that reading sees them. So
  // the rows that are then copied under the same reading meet the rule. It costs only as much as
  // was written since the last call. It does not refresh the reading: do that first, and call this
  // again after any later refresh. Returns false if the read must start again.
  [[nodiscard]] bool follow(const Reading& reading);

  const IdSet& ids() const { return ids_; }
  // Throws EmptyError, which says that the subset has no rows.
  void require_some() const;
  // Since the last call of this. Rows that were appended since then are left out. The first call
  // gives `are_unknown`.
  Changes take_changes();

 private:
  class Follower;

  IdSet ids_;
  std::unique_ptr<Follower> follower_;
};

}  // namespace tdstore::core
