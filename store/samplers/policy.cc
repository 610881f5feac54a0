#include "store/samplers/policy.h"

#include "store/encoded/reshuffle.h"

namespace tdstore::core {
namespace {

// While a writer laps a small ring, it can look for a moment as if there were nothing to draw.
constexpr Seconds kLongestFlux{0.2};
constexpr int kLeastTriesInFlux = 8;

bool is_in_flux(const Reading& reading) {
  const Window& window = reading.window();
  return reading.state().tail.get() != window.tail ||
         (window.size() > 0 && window.size() < window.capacity &&
          window.head - window.base >= window.capacity);
}

std::optional<Batch> try_batch(const Request& all, Policy& policy, const os::Deadline& deadline) {
  std::optional<Drawn> drawn = policy.draw(all);
  if (!drawn) return std::nullopt;
  const LiveState& state = all.reading.state();
  const int64_t tail = state.tail_after_reading();
  const Allocator usual;
  std::map<int64_t, Batch> redrawn;
  for (int64_t i = 0; i < all.count; ++i) {
    for (bool is_whole = drawn->oldest[i] >= tail; !is_whole;) {
      retry_or_fail(all.session, deadline);
      std::optional<Drawn> item =
          policy.draw({all.session, all.reading, all.draws, all.beta, usual, i, 1, &drawn->batch});
      if (!item) return std::nullopt;
      is_whole = item->oldest[0] >= state.tail_after_reading();
      if (is_whole) redrawn.emplace(i, std::move(item->batch));
    }
  }
  replace_rows(drawn->batch, redrawn);
  return std::move(drawn->batch);
}

}  // namespace

Batch draw_batch(Session& session, Policy& policy, Draws draws, int64_t count, double beta,
                 const Allocator& allocator) {
  int tries = 0;
  for (const os::Deadline deadline(session.options.lock_timeout);;
       retry_or_fail(session, deadline)) {
    Reading reading(session);
    try {
      std::optional<Batch> batch = try_batch(
          {session, reading, draws, beta, allocator, 0, count, nullptr}, policy, deadline);
      if (batch) return std::move(*batch);
    } catch (const EmptyError&) {
      if (!is_in_flux(reading) ||
          (++tries >= kLeastTriesInFlux && deadline.elapsed() > kLongestFlux))
        throw;
    }
  }
}

void require_rows(const Session& session, const Window& window) {
  if (window.size() == 0)
    fail<EmptyError>("{} has no rows to sample; wait(min_len=...) blocks until it does",
                     quote(session.path.native()));
}

}  // namespace tdstore::core
