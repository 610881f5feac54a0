// The rows of a store that meet a subset's rule, kept up as rows come, go and change.
#pragma once

#include <memory>

#include "store/subsets/endings.h"

namespace tdstore::core {

// A hidden row is never a member. So with an empty rule, the members are the visible rows. To a
// user that reads late keys, a row that lacks their fill is hidden too.
//
// Each user, such as a sampler's policy, has its own. It belongs to one session, and is not
// thread-safe.
class Members {
 public:
  // The rows that have joined or left the subset, other than by being appended or evicted.
  struct Changes {
    bool are_unknown = false;  // then look at every row again
    std::vector<int64_t> ids;  // some may come twice, or have been evicted since
  };

  // Throws as Subset's constructor does. It reads no row. `needs` are the late tables.
  Members(Session& session, const SubsetRule& rule, std::vector<int32_t> needs = {});

  // Makes ids() the rows of the reading's window that meet the rule, as that reading sees them. So
  // the rows that are then copied under the same reading meet the rule. It costs only as much as
  // was written since the last call. It does not refresh the reading: do that first, and call this
  // again after any later refresh. Returns false if the read must start again.
  [[nodiscard]] bool follow(const Reading& reading);

  const IdSet& ids() const { return ids_; }
  // False if only hiding keeps rows out.
  bool has_rule() const { return has_rule_; }
  // The window's hidden rows, whether or not they meet the rule. Null if there are none.
  const IdSet* hidden() const { return hidden_.size() > 0 ? &hidden_ : nullptr; }
  // Goes up whenever hidden() changes, other than by eviction.
  int64_t hiding_changes() const { return hiding_changes_; }
  // Throws EmptyError, which says that the subset has no rows.
  void require_some() const;
  // Since the last call of this. Rows that were appended since then are left out. The first call
  // gives `are_unknown`.
  Changes take_changes();

 private:
  enum class Outcome : uint8_t { done, lost, unfinished };

  Outcome advance(const Reading& reading);
  bool prepare();
  void check_episodes(const Window& window);
  void start_afresh();
  void follow_hiding(const Window& window);
  int64_t find_floor(const Window& window) const;
  void move_floor(int64_t floor);
  bool test_updated_rows(const Reading& reading);
  bool test_new_rows(const Reading& reading);
  void decide(int64_t id);

  Session& session_;
  const bool has_rule_;
  const std::vector<int32_t> needs_;
  SubsetRule rule_;                  // until the store has a schema
  std::optional<RowTest> row_test_;  // from then on
  std::optional<Endings> endings_;
  bool must_check_episodes_;  // until the store has rows, add_episode() may yet give it some
  // The rule's last `newest`. It counts the rows of `counted_`, or else those of the store.
  std::optional<int64_t> newest_;
  std::unique_ptr<Members> counted_;

  // A row is in `ids_` if it is in `passing_` and not in `hidden_`, `endings_` keeps it, and it is
  // not below `floor_`.
  IdSet ids_;
  IdSet passing_;
  int64_t floor_ = 0;
  IdSet hidden_;
  int64_t unread_stamp_ = 0;  // the first row whose stamp has never been read
  int64_t hiding_changes_ = 0;

  int64_t generation_ = 0;
  Reading::Updates updates_seen_;
  std::vector<int64_t> updated_;  // the rows that must be tested again, ascending
  int64_t untested_ = 0;          // the first row that has never been tested
  Changes changes_{true, {}};
  int64_t untold_ = 0;  // the first row that was appended after the last take_changes()
  std::vector<int64_t> to_test_;
  std::vector<uint8_t> passes_;
};

// The late tables that a read of these keys needs.
inline std::vector<int32_t> late_tables_of(Session& session, const Keys& keys) {
  if (keys.empty() || session.late_keys().count() == 0) return {};
  return session.table_or_fail().late_tables_of(keys);
}

// For messages: "this subset of " if `members` are those of a rule, and otherwise nothing.
inline const char* subset_words(const Members* members) {
  return members != nullptr && members->has_rule() ? "this subset of " : "";
}

}  // namespace tdstore::core
