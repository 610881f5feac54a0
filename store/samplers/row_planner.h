// The items of one batch, from the chosen ids to a plan. An item is a row, a transition, or a row
// with windows and a goal.
#pragma once

#include "store/samplers/candidates.h"
#include "store/samplers/goals.h"
#include "store/samplers/n_step.h"
#include "store/samplers/windows.h"

namespace tdstore::core {

// What a sampler makes of each row that it draws.
struct RowFormat {
  RowFormat(Session& session, const SamplerOptions& options, const UniformOptions& uniform)
      : RowFormat(session, options, uniform.n_step, uniform.windows, uniform.future, false) {}
  RowFormat(Session& session, const SamplerOptions& options, const PrioritizedOptions& prioritized)
      : RowFormat(session, options, prioritized.n_step, prioritized.windows, prioritized.future,
                  true) {}

  Layout layout;
  std::optional<Transitions> transitions;
  std::optional<Windows> windows;
  std::optional<Goals> goals;
  std::optional<Selection> anchor_keys;  // with windows or goals: those of the drawn row itself

 private:
  RowFormat(Session& session, const SamplerOptions& options, const std::optional<NStep>& n_step,
            std::span<const KeyWindow> key_windows, const std::optional<Future>& future,
            bool with_importance_weights);
};

// Planning a batch:
//  1. A chooser proposes a row for each item. It proposes another if choose() refuses one.
//  2. choose() follows the row's links, for a transition or for windows.
//  3. plan() draws any goals, and lists the rows that each key is to be copied from.
class RowPlanner {
 public:
  // The reading's window must have a row, and stay as it is. `hidden` may be null.
  RowPlanner(RowFormat& format, Session& session, const Reading& reading, const IdSet* hidden,
             int64_t count);

  // Whether choose() can refuse a row.
  bool can_refuse() const { return path_size_ > 0; }
  void prefetch(int64_t id);
  // Makes row `id` item `index`. False if it needs a step that is evicted, hidden or not yet
  // written.
  bool choose(int64_t index, int64_t id) {
    ids[index] = id;
    if (!can_refuse()) return true;
    const std::span path(paths_.data() + index * path_size_, path_size_);
    if (format_.windows) {
      return format_.windows->trace(*finder_, id, path) &&
             !has_hidden_row(hidden_, Windows::rows_of(path));
    }
    return format_.transitions->trace(finder_->trail(), id, path) &&
           (hidden_ == nullptr ||
            !has_hidden_row(hidden_, format_.transitions->rows_of(finder_->trail(), path)));
  }
  // Plans the first `count` items, and uses up `ids`, which become the plan's first line. Returns
  // nothing if the read must start again.
  std::optional<Plan> plan(int64_t count, Draws& draws, const Allocator& allocator);

  // To judge which share of its mass a sampler can use, it tries this many rows, each from an equal
  // part of that mass. This gives the share of `tried` that choose() takes, but never 0.
  static constexpr int64_t kMostTried = 2048;
  double share_chosen(std::span<const int64_t> tried);

  [[noreturn]] void fail_all_refused() const;

  std::vector<int64_t> ids;

 private:
  RowFormat& format_;
  Session& session_;
  const Reading& reading_;
  const IdSet* hidden_;
  // Not an optional, which GCC would fill with zeros for every batch.
  std::unique_ptr<StepFinder> finder_;
  int64_t path_size_ = 0;
  std::vector<int64_t> paths_;
};

}  // namespace tdstore::core
