// Every row is as likely.

#include "store/samplers/policies.h"
#include "store/samplers/row_planner.h"

namespace tdstore::core {
namespace {

class UniformPolicy : public Policy {
 public:
  UniformPolicy(Session& session, const UniformOptions& uniform, const SamplerOptions& options,
                Members* members)
      : format_(session, options, uniform), members_(members) {}

  std::optional<Plan> plan(const Request& request) override {
    const std::optional<Candidates> candidates = Candidates::find(request.reading, members_);
    if (!candidates) return std::nullopt;
    candidates->require_some(request.session);
    RowPlanner rows(format_, request.session, request.reading, candidates->hidden(), request.count);
    candidates->draw(request.draws, rows.ids);
    if (rows.can_refuse()) replace_refused_rows(request, *candidates, rows);
    return rows.plan(request.count, request.draws, request.allocator);
  }

  Mass mass(Session& session) override { return uniform_mass(session, members_); }

  double usable_share(Session& session, Draws draws) override {
    return retry(session, [&](Reading& reading, const Retries&) -> std::optional<double> {
      const std::optional<Candidates> candidates = Candidates::find(reading, members_);
      if (!candidates) return std::nullopt;
      const int64_t size = candidates->size();
      if (size == 0) return 1;
      RowPlanner rows(format_, session, reading, candidates->hidden(), 1);
      if (!rows.can_refuse()) return 1;
      std::vector<int64_t> tried(std::min(size, RowPlanner::kMostTried));
      for (int64_t i = 0; i < std::ssize(tried); ++i)
        tried[i] = candidates->at((i * size + draws.below(size)) / std::ssize(tried));
      return rows.share_chosen(tried);
    });
  }

 private:
  // Only the newest rows of open episodes are refused, the oldest of partly evicted ones, and
  // those near a hidden row. If they are most of the candidates, it lists the others.
  static void replace_refused_rows(const Request& request, const Candidates& candidates,
                                   RowPlanner& rows) {
    constexpr int kMostTries = 64;
    for (const int64_t id : rows.ids) rows.prefetch(id);
    std::vector<int64_t> usable;
    for (int64_t i = 0; i < request.count; ++i) {
      int64_t id = rows.ids[i];
      for (int tries = 1; !rows.choose(i, id); ++tries) {
        if (tries % kMostTries == 0) {
          os::before_long_work();
          usable.clear();
          for (int64_t position = 0; position < candidates.size(); ++position) {
            if (rows.choose(i, candidates.at(position))) usable.push_back(rows.ids[i]);
            if (position % 1024 == 0) os::check_interrupt();
          }
          if (usable.empty()) rows.fail_all_refused();
        }
        id = usable.empty() ? candidates.draw(request.draws)
                            : usable[request.draws.below(std::ssize(usable))];
      }
    }
  }

  RowFormat format_;
  Members* members_;
};

}  // namespace

std::unique_ptr<Policy> uniform_policy(Session& session, const UniformOptions& uniform,
                                       const SamplerOptions& options, Members* members) {
  return std::make_unique<UniformPolicy>(session, uniform, options, members);
}

Mass uniform_mass(Session& session, Members* members) {
  return {static_cast<double>(members != nullptr ? current_candidates(session, members).size()
                                                 : session.window().size())};
}

Batch sample_uniform(Session& session, int64_t rows, const SampleOptions& options,
                     Members* members) {
  if (rows < 0) fail<ArgumentError>("the batch size cannot be negative, but is {}", rows);
  UniformPolicy policy(session, {}, {.keys = options.keys, .index_key = options.index_key},
                       members);
  const Draws draws(session.random_seed(), session.next_batch_number());
  return draw_batch(session, policy, draws, rows, 0, {});
}

}  // namespace tdstore::core
