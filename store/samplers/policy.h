// A policy chooses ids and plans which rows to copy. The driver in rows/ does the copying.
#pragma once

#include <optional>
#include <vector>

#include "store/rows/driver.h"
#include "store/samplers/candidates.h"
#include "tdstore/core/sampler.h"

namespace tdstore::core {

// Some items of a batch: rows, transitions or slices.
struct Request {
  Session& session;
  Reading& reading;
  Draws& draws;
  double beta;
  const Allocator& allocator;
  int64_t first;
  int64_t count;
  const Batch* whole;  // if the one item replaces one of that batch, and so must have its shape
};

// A policy belongs to one session, and is not thread-safe.
class Policy {
 public:
  virtual ~Policy() = default;
  // Refreshes the reading. Returns nothing if the read must start again.
  virtual std::optional<Plan> plan(const Request& request) = 0;
  virtual Mass mass(Session& session) = 0;
  // The share of that mass which is in rows that it would not refuse. It is never quite 0.
  virtual double usable_share(Session& /*session*/, Draws /*draws*/) { return 1; }
  // How many rows a batch that it has just planned has, without padding or burn-in.
  virtual int64_t rows_drawn(const Batch& batch) const { return batch.rows; }
};

// Draws `count` items, and draws anew those that a writer overtook.
Batch draw_batch(Session& session, Policy& policy, Draws draws, int64_t count, double beta,
                 const Allocator& allocator);

// For a caller that copies no row. `members` may be null.
Candidates current_candidates(Session& session, Members* members);

}  // namespace tdstore::core
