// Keys that come from one later step of each drawn row's episode, as in hindsight replay.
#pragma once

#include "store/episodes/step_finder.h"
#include "store/rows/driver.h"
#include "store/samplers/draws.h"
#include "store/samplers/layout.h"
#include "store/subsets/id_set.h"

namespace tdstore::core {

class Goals {
 public:
  // Adds the goal's keys to `schema`, in a group called `name`.
  Goals(Table& table, const Future& future, const std::string& name,
        const std::shared_ptr<Schema>& schema);

  int64_t item_bytes() const { return keys_.row_bytes; }
  // Draws a goal for each row of the plan's first line, and adds a line for the goals. None is in
  // `hidden`, which may be null.
  void add_to(Plan& plan, StepFinder& finder, const IdSet* hidden, Draws& draws,
              const Layout& layout, const Allocator& allocator) const;

 private:
  int64_t draw_distance(Draws& draws, int64_t most) const;
  void replace_hidden(std::span<const int64_t> anchors, StepFinder& finder, const IdSet& hidden,
                      Draws& draws, std::span<Reached> goals) const;

  Selection keys_;
  std::optional<double> log_discount_;
};

}  // namespace tdstore::core
