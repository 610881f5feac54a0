#include "store/samplers/goals.h"

#include <cmath>

namespace tdstore::core {

Goals::Goals(Table& table, const Future& future, const std::string& name,
             const std::shared_ptr<Schema>& schema)
    : keys_{.schema = schema} {
  if (future.discount) log_discount_ = std::log(*future.discount);
  const std::shared_ptr<const Selection> stored = table.select(future.keys);
  const int32_t group = add_group(*schema, name, "future_key", stored->schema->front().shape);
  for (Entry entry : std::span(*stored->schema).subspan(1)) {
    entry.parent += group;
    schema->push_back(std::move(entry));
  }
  for (Selection::Leaf leaf : stored->leaves) {
    leaf.position += group;
    keys_.add(leaf);
  }
}

// With a discount, the chance of going at least d steps is discount^d, for d up to `most`.
int64_t Goals::draw_distance(Draws& draws, int64_t most) const {
  if (!log_discount_) return draws.below(most + 1);
  if (*log_discount_ == 0) return most;
  const double steps = std::log(1 - draws.fraction()) / *log_discount_;
  return steps < static_cast<double>(most) ? static_cast<int64_t>(steps) : most;
}

// Drawing again keeps the visible steps in their proportions. Where that keeps failing, as when the
// goal is always the last step, the nearest visible step before it serves. The anchor is one.
void Goals::replace_hidden(std::span<const int64_t> anchors, StepFinder& finder,
                           const IdSet& hidden, Draws& draws, std::span<Reached> goals) const {
  constexpr int kMostTries = 256;
  const int most_tries = log_discount_ == 0.0 ? 0 : kMostTries;
  for (size_t i = 0; i < goals.size(); ++i) {
    Reached& goal = goals[i];
    for (int tries = 0; tries < most_tries && hidden.contains(goal.id); ++tries) {
      finder.pick_ahead(anchors.subspan(i, 1),
                        [&](int64_t most) { return draw_distance(draws, most); }, {&goal, 1});
    }
    while (hidden.contains(goal.id)) goal = {finder.trail().behind(goal.id, 1), goal.steps - 1};
  }
}

void Goals::add_to(Plan& plan, StepFinder& finder, const IdSet* hidden, Draws& draws,
                   const Layout& layout, const Allocator& allocator) const {
  const std::vector<int64_t>& anchors = plan.lines[0].ids;
  std::vector<Reached> goals(anchors.size());
  finder.pick_ahead(anchors, [&](int64_t most) { return draw_distance(draws, most); }, goals);
  if (hidden != nullptr) replace_hidden(anchors, finder, *hidden, draws, goals);
  std::vector<int64_t> ids(anchors.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    // An item without a goal has been overtaken, and the driver draws it again.
    ids[i] = goals[i].id == kNoRow ? anchors[i] : goals[i].id;
    plan.oldest[i] = std::min(plan.oldest[i], goals[i].id);
  }
  layout.put<int64_t>(plan.batch, layout.future_steps, std::ssize(ids), allocator,
                      [&](int64_t i) { return goals[i].steps; });
  plan.lines.push_back({&keys_, std::move(ids)});
}

}  // namespace tdstore::core
