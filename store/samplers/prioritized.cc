// Rows in proportion to their priorities.

#include "store/samplers/policies.h"
#include "store/samplers/row_reader.h"
#include "store/samplers/weights.h"

namespace tdstore::core {
namespace {

class PrioritizedPolicy : public Policy {
 public:
  PrioritizedPolicy(Session& session, const PrioritizedOptions& prioritized,
                    const SamplerOptions& options)
      : format_(session, options, prioritized.n_step, true),
        weights_(prioritized.alpha, prioritized.eps) {}

  std::optional<Drawn> draw(const Request& request) override {
    weights_.follow(request.session, request.reading);
    require_rows(request.session, request.reading.window());
    weights_.require_some(request.session);
    RowReader rows(format_, request.session, request.reading, request.count);
    weights_.draw(request.draws, rows.ids);
    if (rows.looks_ahead()) {
      for (const int64_t id : rows.ids) rows.prefetch(id);
      for (int64_t i = 0; i < request.count; ++i) {
        for (int64_t id = rows.ids[i]; !rows.choose(i, id);) {
          if (!weights_.draw_another(request.draws, id)) rows.fail_no_future(request.session);
        }
      }
    }
    std::optional<Batch> batch = rows.copy(request.count, request.allocator);
    if (!batch) return std::nullopt;
    format_.layout.put<float>(
        *batch, format_.layout.weight, request.count, request.allocator,
        [&](int64_t i) { return weights_.correction(rows.ids[i], request.beta); });
    return Drawn{std::move(*batch), std::move(rows.ids)};
  }

  Mass mass(Session& session) override {
    Reading reading(session);
    weights_.follow(session, reading);
    return weights_.mass();
  }

 private:
  RowFormat format_;
  Weights weights_;
};

}  // namespace

std::unique_ptr<Policy> prioritized_policy(Session& session, const PrioritizedOptions& prioritized,
                                           const SamplerOptions& options) {
  return std::make_unique<PrioritizedPolicy>(session, prioritized, options);
}

}  // namespace tdstore::core
