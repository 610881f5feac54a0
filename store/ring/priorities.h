// The raw priority of each row, and the log through which samplers learn of changes.
#pragma once

#include <span>
#include <vector>

#include "format/row_marks.h"
#include "store/session/session.h"

namespace tdstore::core {

// Throws ArgumentError for NaN, an infinite or a negative value, naming row `ids[i]`, or else `i`.
std::vector<float> checked_priorities(std::span<const double> given,
                                      std::span<const int64_t> ids = {});

float largest_priority(const LiveState& state);
// The caller holds the write mutex.
void raise_largest_priority(LiveState& live, float priority);

// Reads without a lock. A value is right if its row is still live afterwards.
class PriorityReader {
 public:
  PriorityReader(Session& session, const Window& window);

  // None if the cell is damaged, or a power loss took it.
  std::optional<float> stored(int64_t id) const {
    if (cells_ == nullptr) return foreign(id);
    return format::parse_priority_cell(id, __atomic_load_n(cell(id), __ATOMIC_RELAXED));
  }
  float at(int64_t id) const { return stored(id).value_or(largest_); }
  const uint64_t* cell(int64_t id) const { return cells_ + slot_(id); }

 private:
  float foreign(int64_t id) const;

  const Session& session_;
  const uint64_t* cells_ = nullptr;
  format::LiveSlots slot_;
  float largest_;
};

// Throws EvictedError or OutOfRangeError.
std::vector<float> read_priorities(Session& session, std::span<const int64_t> ids);
// Oldest first, without the rows that were evicted meanwhile.
std::vector<float> read_all_priorities(Session& session);

// Each priority goes to an equal share of `ids`. Evicted rows and -1 are skipped.
void update_priorities(Session& session, std::span<const int64_t> ids,
                       std::span<const double> priorities);

// Adds the ids whose priorities may have changed since the log stood at `position`. False if the
// log no longer reaches back that far.
bool read_priority_log(Session& session, const LiveState& state, int64_t position,
                       std::vector<int64_t>& ids);

}  // namespace tdstore::core
