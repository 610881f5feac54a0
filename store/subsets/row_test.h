// The options of a subset's rule that each row meets or fails by itself.
#pragma once

#include "store/rows/session.h"
#include "store/subsets/conditions.h"
#include "tdstore/core/subset.h"

namespace tdstore::core {

// Throws ArgumentError for a rule that makes no sense, whatever the store.
void check_rule(const SubsetRule& rule);
// Whether the options ask anything of a row's episode.
bool names_episodes(const SubsetOptions& options);

// The `where` conditions of every step of the rule.
std::vector<Condition> all_of_where(const SubsetRule& rule);

// Conditions on the keys of one session, which must have a schema.
class StoredConditions {
 public:
  StoredConditions(Session& session, std::span<const Condition> conditions);

  // Clears the flags of the rows that fail. Returns false if the read must start again.
  [[nodiscard]] bool test(const Reading& reading, std::span<const int64_t> ids,
                          std::span<uint8_t> passes) const;
  // The same, for rows that were chosen earlier: it erases the ids of those that now fail.
  [[nodiscard]] bool keep_passing(const Reading& reading, std::vector<int64_t>& ids) const;

 private:
  bool test_filled(const Reading& reading, std::span<const int64_t> ids,
                   std::span<uint8_t> passes) const;

  Session& session_;
  std::shared_ptr<const Selection> keys_;  // null if there is no condition
  std::optional<Conditions> conditions_;
};

// Tests `where`, `ids`, `episodes` and `side`, for every step of a rule.
class RowTest {
 public:
  RowTest(Session& session, const SubsetRule& rule);

  // Sets a flag for each id. The ids ascend, and are in the reading's window. Returns false if the
  // read must start again.
  [[nodiscard]] bool test(const Reading& reading, std::span<const int64_t> ids,
                          std::span<uint8_t> passes) const;

 private:
  bool keeps_episode(int64_t id) const;

  Session& session_;
  StoredConditions where_;
  std::optional<std::vector<int64_t>> ids_;  // these two are sorted
  std::optional<std::vector<int64_t>> episodes_;
  std::vector<detail::SplitSide> sides_;
};

}  // namespace tdstore::core
