#include "store/samplers/row_planner.h"

namespace tdstore::core {

RowFormat::RowFormat(Session& session, const SamplerOptions& options,
                     const std::optional<NStep>& n_step, bool with_importance_weights)
    : layout(session.table_or_fail(), options,
             {.weight = with_importance_weights, .n_step = n_step.has_value()}) {
  if (n_step) transitions.emplace(session, layout, *n_step);
}

RowPlanner::RowPlanner(const RowFormat& format, Session& session, const Reading& reading,
                       int64_t count)
    : format_(format), session_(session), reading_(reading) {
  const int64_t steps = format.transitions ? format.transitions->steps : 1;
  check_fits_memory(static_cast<double>(count), format.layout.selection->row_bytes + 32 * steps);
  ids.resize(count);
  if (steps == 1) return;
  trail_.emplace(session.episodes(), reading);
  paths_.resize(count * steps);
}

std::optional<Plan> RowPlanner::plan(int64_t count, const Allocator& allocator) {
  const Layout& layout = format_.layout;
  ids.resize(count);
  std::optional<Plan> plan;
  if (const std::optional<Transitions>& transitions = format_.transitions) {
    const auto paths = trail_ ? std::span(paths_.data(), count * transitions->steps) : ids;
    plan = transitions->plan(session_, reading_, layout, paths, allocator);
    if (!plan) return std::nullopt;
  } else {
    plan.emplace(*layout.selection, std::move(ids));
  }
  const int64_t* chosen = plan->lines[0].ids.data();
  layout.put<int64_t>(plan->batch, layout.index, count, allocator,
                      [&](int64_t i) { return chosen[i]; });
  return plan;
}

void RowPlanner::fail_no_future() const {
  fail<EmptyError>(
      "no row of {} that could be drawn has {} steps of its episode written, or the "
      "episode's end; write more first, or lower n_step",
      session_.home().name(), format_.transitions->steps);
}

}  // namespace tdstore::core
