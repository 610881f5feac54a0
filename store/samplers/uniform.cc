// Every row is as likely.

#include "store/samplers/policies.h"
#include "store/samplers/row_planner.h"

namespace tdstore::core {
namespace {

class UniformPolicy : public Policy {
 public:
  UniformPolicy(Session& session, const UniformOptions& uniform, const SamplerOptions& options)
      : format_(session, options, uniform) {}

  std::optional<Plan> plan(const Request& request) override {
    request.reading.refresh(1);
    const Window window = request.reading.window();
    require_rows(request.session, window);
    RowPlanner rows(format_, request.session, request.reading, request.count);
    for (int64_t& id : rows.ids) id = window.tail + request.draws.below(window.size());
    if (rows.can_refuse()) replace_refused_rows(request, rows);
    return rows.plan(request.count, request.draws, request.allocator);
  }

  Mass mass(Session& session) override { return {static_cast<double>(session.window().size())}; }

 private:
  // Only the newest rows of open episodes are refused, and the oldest of partly evicted ones. If
  // they are most, the store is small, and listing the others is cheap.
  static void replace_refused_rows(const Request& request, RowPlanner& rows) {
    constexpr int kMostTries = 64;
    const Window& window = request.reading.window();
    for (const int64_t id : rows.ids) rows.prefetch(id);
    std::vector<int64_t> usable;
    for (int64_t i = 0; i < request.count; ++i) {
      int64_t id = rows.ids[i];
      for (int tries = 1; !rows.choose(i, id); ++tries) {
        if (tries % kMostTries == 0) {
          os::before_long_work();
          usable.clear();
          for (int64_t row = window.tail; row < window.head; ++row) {
            if (rows.choose(i, row)) usable.push_back(row);
            if (row % 1024 == 0) os::check_interrupt();
          }
          if (usable.empty()) rows.fail_all_refused();
        }
        id = usable.empty() ? window.tail + request.draws.below(window.size())
                            : usable[request.draws.below(std::ssize(usable))];
      }
    }
  }

  RowFormat format_;
};

}  // namespace

std::unique_ptr<Policy> uniform_policy(Session& session, const UniformOptions& uniform,
                                       const SamplerOptions& options) {
  return std::make_unique<UniformPolicy>(session, uniform, options);
}

Batch sample_uniform(Session& session, int64_t rows, const SampleOptions& options) {
  if (rows < 0) fail<ArgumentError>("the batch size cannot be negative, but is {}", rows);
  UniformPolicy policy(session, {}, {.keys = options.keys, .index_key = options.index_key});
  const Draws draws(session.random_seed(), session.next_batch_number());
  return draw_batch(session, policy, draws, rows, 0, {});
}

}  // namespace tdstore::core
