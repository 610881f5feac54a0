#include "store/samplers/row_planner.h"

namespace tdstore::core {
namespace {

// A key that has a window is read even if `keys` leaves it out, and so is a late one of
// `next_keys`.
Layout layout_with_windows(Session& session, const SamplerOptions& options,
                           const std::optional<NStep>& n_step, std::span<const KeyWindow> windows,
                           Layout::Wanted wanted) {
  Table& table = session.table_or_fail();
  Keys keys;
  for (const KeyWindow& window : windows) keys.push_back(window.key);
  for (const Key& key : n_step ? n_step->next_keys : Keys()) {
    if (!table.late_tables_of({key}).empty()) keys.push_back(key);
  }
  if (keys.empty()) return {session, options, wanted};
  const bool has_late_keys = !table.select(keys)->late_tables.empty();  // throws if one is missing
  SamplerOptions wider = options;
  if (wider.keys.empty() && has_late_keys) wider.keys = {Key()};
  if (!wider.keys.empty()) wider.keys.insert(wider.keys.end(), keys.begin(), keys.end());
  return {session, wider, wanted};
}

}  // namespace

RowFormat::RowFormat(Session& session, const SamplerOptions& options,
                     const std::optional<NStep>& n_step, std::span<const KeyWindow> key_windows,
                     const std::optional<Future>& future, bool with_importance_weights)
    : layout(layout_with_windows(session, options, n_step, key_windows,
                                 {.weight = with_importance_weights,
                                  .n_step = n_step.has_value(),
                                  .future = future.has_value()})) {
  if (n_step) transitions.emplace(session, layout, *n_step);
  if (key_windows.empty() && !future) return;
  session.episodes().require();
  const auto schema = std::make_shared<Schema>(*layout.selection->schema);
  anchor_keys = *layout.selection;
  anchor_keys->schema = schema;
  if (future) goals.emplace(session.table_or_fail(), *future, options.future_key, schema);
  if (key_windows.empty()) return;
  windows.emplace(key_windows, options.window_mask_key, schema, *anchor_keys);
  warn_of_endless_episodes(session, "a sampler with windows", windows->highest_offset());
}

RowPlanner::RowPlanner(RowFormat& format, Session& session, const Reading& reading,
                       const IdSet* hidden, int64_t count)
    : format_(format), session_(session), reading_(reading), hidden_(hidden) {
  if (format.transitions && format.transitions->steps > 1) path_size_ = format.transitions->steps;
  if (format.windows) path_size_ = format.windows->path_size();
  check_fits_memory(static_cast<double>(count),
                    format.layout.selection->row_bytes + 32 * std::max<int64_t>(path_size_, 1) +
                        (format.windows ? format.windows->item_bytes() : 0) +
                        (format.goals ? format.goals->item_bytes() + 64 : 0));
  ids.resize(count);
  if (path_size_ == 0 && !format.goals) return;
  finder_ = std::make_unique<StepFinder>(session.episodes(), reading);
  if (format.windows) format.windows->begin_batch(finder_->trail());
  paths_.resize(count * path_size_);
}

void RowPlanner::prefetch(int64_t id) {
  const Trail& trail = finder_->trail();
  if (format_.windows) {
    format_.windows->prefetch(trail, id);
  } else {
    trail.prefetch(id, path_size_ - 1);
  }
}

std::optional<Plan> RowPlanner::plan(int64_t count, Draws& draws, const Allocator& allocator) {
  const Layout& layout = format_.layout;
  ids.resize(count);
  paths_.resize(count * path_size_);
  std::optional<Plan> plan;
  if (const std::optional<Transitions>& transitions = format_.transitions) {
    plan = transitions->plan(session_, reading_, layout, can_refuse() ? paths_ : ids, allocator);
    if (!plan) return std::nullopt;
  } else if (format_.anchor_keys) {
    plan.emplace(*format_.anchor_keys, std::move(ids));
    plan->oldest = plan->lines[0].ids;
    if (format_.windows) format_.windows->add_to(*plan, paths_, allocator);
    if (format_.goals) format_.goals->add_to(*plan, *finder_, hidden_, draws, layout, allocator);
  } else {
    plan.emplace(*layout.selection, std::move(ids));
  }
  const int64_t* chosen = plan->lines[0].ids.data();
  layout.put<int64_t>(plan->batch, layout.index, count, allocator,
                      [&](int64_t i) { return chosen[i]; });
  return plan;
}

double RowPlanner::share_chosen(std::span<const int64_t> tried) {
  constexpr size_t kRowsAhead = 16;
  double chosen = 0;
  for (size_t i = 0; i < tried.size(); ++i) {
    if (i + kRowsAhead < tried.size()) prefetch(tried[i + kRowsAhead]);
    if (choose(0, tried[i])) ++chosen;
  }
  return std::max(chosen, 0.5) / static_cast<double>(tried.size());
}

void RowPlanner::fail_all_refused() const {
  if (hidden_ != nullptr) {
    fail<EmptyError>(
        "every row of {} that could be drawn needs, for its {}, a step that is hidden, evicted or "
        "not yet written; {}, or write more first",
        session_.home().name(), format_.windows ? "windows" : "n-step transition",
        advice_on_hidden(session_, hidden_->size()));
  }
  if (format_.windows) {
    fail<EmptyError>(
        "every row of {} that could be drawn needs a step that is evicted or not yet written, for "
        "windows from offset {} to {}; write more first, end the episodes, or shorten the windows",
        session_.home().name(), format_.windows->lowest_offset(),
        format_.windows->highest_offset());
  }
  fail<EmptyError>(
      "no row of {} that could be drawn has {} steps of its episode written, or the "
      "episode's end; write more first, or lower n_step",
      session_.home().name(), format_.transitions->steps);
}

}  // namespace tdstore::core
