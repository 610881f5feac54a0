// How a sampler chooses, apart from how it keeps what it copied whole.
#pragma once

#include <optional>
#include <vector>

#include "store/ring/read.h"
#include "store/samplers/draws.h"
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
  const Batch* whole;  // if this replaces an item of that batch, and so must have its shape
};

struct Drawn {
  Batch batch;
  std::vector<int64_t> oldest;  // for each item, the oldest row that went into it
};

// Belongs to one session. Not thread-safe.
class Policy {
 public:
  virtual ~Policy() = default;
  // Refreshes the reading, and chooses and copies. None if the read must start again.
  virtual std::optional<Drawn> draw(const Request& request) = 0;
  virtual Mass mass(Session& session) = 0;
};

// Draws `count` items, and draws anew those that a writer overtook.
Batch draw_batch(Session& session, Policy& policy, Draws draws, int64_t count, double beta,
                 const Allocator& allocator);

// Throws EmptyError if the window is empty.
void require_rows(const Session& session, const Window& window);

}  // namespace tdstore::core
