// Drawing under a rate limit.
#pragma once

#include "store/os/waiting.h"
#include "store/rows/session.h"

namespace tdstore::core {

// A read-only handle is neither limited nor counted.
inline bool is_paced(Session& session) {
  return session.rate().is_declared() && session.home().options.writable;
}

// Store::can_sample.
bool can_sample(Session& session);

// One call's way through the limit. The caller gives up its session between tries, so that a wait
// does not hold up close().
class Pace {
 public:
  struct Drawn {
    std::optional<Batch> batch{};  // none at the end of an epoch
    int64_t rows = 0;              // without padding or burn-in
  };

  // `items` is how many rows the batch is expected to have.
  Pace(std::optional<Seconds> timeout, int64_t items);

  // Returns nothing after sleeping for a slice. Throws EmptyError once the time is up, and
  // FinishedError if the store is finished and the limit allows no more.
  std::optional<Drawn> try_draw(Session& session, const std::function<Drawn()>& draw);

 private:
  void sleep(Session& session, Held writers) const;

  const os::Deadline deadline_;
  const int64_t items_;
  std::optional<int64_t> head_when_empty_;
};

}  // namespace tdstore::core
