// The rows or transitions of one batch, from the chosen ids to a plan.
#pragma once

#include "store/samplers/n_step.h"

namespace tdstore::core {

struct RowFormat {
  RowFormat(Session& session, const SamplerOptions& options, const std::optional<NStep>& n_step,
            bool with_importance_weights);

  Layout layout;
  std::optional<Transitions> transitions;
};

class RowPlanner {
 public:
  // The reading's window must have a row, and stay as it is.
  RowPlanner(const RowFormat& format, Session& session, const Reading& reading, int64_t count);

  // Whether choose() can refuse a row.
  bool looks_ahead() const { return trail_.has_value(); }
  void prefetch(int64_t id) const { trail_->prefetch(id, format_.transitions->steps - 1); }
  // Makes row `id` item `index`. False if its future is not written yet.
  bool choose(int64_t index, int64_t id) {
    ids[index] = id;
    if (!trail_) return true;
    const int64_t steps = format_.transitions->steps;
    return format_.transitions->trace(*trail_, id,
                                      {paths_.data() + index * steps, static_cast<size_t>(steps)});
  }
  // Plans the first `count` items, and uses up `ids`, which become the plan's first line. Returns
  // nothing if the read must start again.
  std::optional<Plan> plan(int64_t count, const Allocator& allocator);

  [[noreturn]] void fail_no_future() const;

  std::vector<int64_t> ids;

 private:
  const RowFormat& format_;
  Session& session_;
  const Reading& reading_;
  std::optional<Trail> trail_;
  std::vector<int64_t> paths_;
};

}  // namespace tdstore::core
