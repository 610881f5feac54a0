// Rows in proportion to their priorities.

#include "store/samplers/masses.h"
#include "store/samplers/policies.h"
#include "store/samplers/row_planner.h"

namespace tdstore::core {
namespace {

class PrioritizedPolicy : public Policy {
 public:
  PrioritizedPolicy(Session& session, const PrioritizedOptions& prioritized,
                    const SamplerOptions& options, Members* members)
      : format_(session, options, prioritized),
        masses_(prioritized.alpha, prioritized.eps, members) {}

  std::optional<Plan> plan(const Request& request) override {
    const std::optional<Candidates> candidates = masses_.follow(request.session, request.reading);
    if (!candidates) return std::nullopt;
    candidates->require_some(request.session);
    masses_.require_some(request.session);
    RowPlanner rows(format_, request.session, request.reading, candidates->hidden(), request.count);
    masses_.draw(request.draws, rows.ids);
    if (rows.can_refuse()) {
      for (const int64_t id : rows.ids) rows.prefetch(id);
      for (int64_t i = 0; i < request.count; ++i) {
        for (int64_t id = rows.ids[i]; !rows.choose(i, id);) {
          if (!masses_.draw_another(request.draws, id)) rows.fail_all_refused();
        }
      }
    }
    std::optional<Plan> plan = rows.plan(request.count, request.draws, request.allocator);
    if (!plan) return std::nullopt;
    const int64_t* chosen = plan->lines[0].ids.data();
    format_.layout.put<float>(
        plan->batch, format_.layout.weight, request.count, request.allocator,
        [&](int64_t i) { return masses_.importance_weight(chosen[i], request.beta); });
    return plan;
  }

  Mass mass(Session& session) override { return masses_.total(session); }

  double usable_share(Session& session, Draws draws) override {
    return retry(session, [&](Reading& reading, const Retries&) -> std::optional<double> {
      const std::optional<Candidates> candidates = masses_.follow(session, reading);
      if (!candidates) return std::nullopt;
      if (!masses_.has_some()) return 1;
      RowPlanner rows(format_, session, reading, candidates->hidden(), 1);
      if (!rows.can_refuse()) return 1;
      std::vector<int64_t> tried(RowPlanner::kMostTried);
      masses_.draw_evenly(draws, tried);
      return rows.share_chosen(tried);
    });
  }

 private:
  RowFormat format_;
  Masses masses_;
};

}  // namespace

std::unique_ptr<Policy> prioritized_policy(Session& session, const PrioritizedOptions& prioritized,
                                           const SamplerOptions& options, Members* members) {
  return std::make_unique<PrioritizedPolicy>(session, prioritized, options, members);
}

}  // namespace tdstore::core
