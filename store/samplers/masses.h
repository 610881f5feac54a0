// A sampler's own sum tree, which follows the store's shared priorities. A row's mass is
// (priority + eps)^alpha, and the row is drawn in proportion to it.
#pragma once

#include <optional>

#include "store/episodes/starts.h"
#include "store/rows/driver.h"
#include "store/samplers/candidates.h"
#include "store/samplers/sum_tree.h"
#include "tdstore/core/sampler.h"

namespace tdstore::core {

// Row `id` has the leaf `id` modulo their number, and draws count from the oldest row. So they
// depend on the live rows alone, not on their slots or on the tree's past. Not thread-safe.
class Masses {
 public:
  // With `members`, other rows have no mass. With `need`, only rows at which such a slice can start
  // are drawn.
  Masses(double alpha, double eps, Members* members, std::optional<SliceNeed> need = {})
      : alpha_(alpha), eps_(eps), members_(members), need_(need) {}

  // Does what Candidates::find does, and takes in what has changed up to the reading's window.
  std::optional<Candidates> follow(Session& session, Reading& reading);

  Mass total(Session& session);  // as it is now
  double of(int64_t id) const { return std::abs(tree_->leaf(id & mask())); }
  bool has_some() const { return tree_->total() > 0; }
  // Throws EmptyError if no row can be drawn.
  void require_some(const Session& session) const;
  // The total must be above zero.
  void draw(Draws& draws, std::span<int64_t> ids) const;
  // Likewise, but each id is from its own equal part of the total.
  void draw_evenly(Draws& draws, std::span<int64_t> ids) const;
  // Rules row `id` out until the next follow(), unless it is kNoRow, and replaces it. False if no
  // row is left. So even where unusable rows have nearly all the mass, each costs one try.
  bool draw_another(Draws& draws, int64_t& id);
  // Of a row that was drawn.
  float importance_weight(int64_t id, double beta) const;

 private:
  int64_t mask() const { return tree_->leaves() - 1; }
  void find(std::span<double> fractions, std::span<int64_t> ids) const;
  double mass_of(const Priorities::Reader& priorities, int64_t id);
  void add_rows(Session& session, const Reading& reading);

  double alpha_;
  double eps_;
  Members* members_;
  std::optional<SliceNeed> need_;

  std::optional<SumTree> tree_;
  IdRange ids_;
  ChangeLog::Cursor cursor_;
  std::vector<int64_t> changed_;  // rows whose leaves are out of date
  std::vector<int64_t> ruled_out_;
  // Only for padded slices: by leaf, the row that can start one once that leaf's row is evicted.
  std::vector<int64_t> next_steps_;
  // Most new rows have the same priority.
  float last_priority_ = -1;
  double last_mass_ = 0;
};

}  // namespace tdstore::core
