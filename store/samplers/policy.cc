#include "store/samplers/policy.h"

namespace tdstore::core {

Batch draw_batch(Session& session, Policy& policy, Draws draws, int64_t count, double beta,
                 const Allocator& allocator) {
  // While a writer laps a small ring, it can look for a moment as if there were nothing to draw.
  constexpr Seconds kLongestFlux{0.2};
  constexpr int kLeastTriesInFlux = 8;
  int tries = 0;
  const auto plan = [&](const Request& request, const Retries& retries) -> std::optional<Plan> {
    try {
      return policy.plan(request);
    } catch (const EmptyError&) {
      if (!request.reading.is_in_flux() ||
          (++tries >= kLeastTriesInFlux && retries.elapsed() > kLongestFlux))
        throw;
      return std::nullopt;
    }
  };
  const auto plan_all = [&](Reading& reading, const Retries& retries) {
    return plan({session, reading, draws, beta, allocator, 0, count, nullptr}, retries);
  };
  const auto plan_one = [&](Reading& reading, const Retries& retries, int64_t index,
                            const Batch& batch) {
    return plan({session, reading, draws, beta, Allocator(), index, 1, &batch}, retries);
  };
  return read_rows(session, std::cref(plan_all), std::cref(plan_one), allocator);
}

Candidates current_candidates(Session& session, Members* members) {
  return retry(session, [&](Reading& reading, const Retries& /*retries*/) {
    return Candidates::find(reading, members);
  });
}

}  // namespace tdstore::core
