// The one driver of reads. A caller says which rows it wants, and the driver returns them whole.
#pragma once

#include <boost/container/small_vector.hpp>
#include <functional>
#include <optional>
#include <vector>

#include "store/rows/session.h"

namespace tdstore::core {

// Counts the races that one read has lost to writers.
class Retries {
 public:
  explicit Retries(Ring& ring) : home_(ring.home()), deadline_(home_.options.lock_timeout) {
    ring.warn_if_gone(deadline_.start());
  }

  int64_t losses() const { return losses_; }
  Seconds elapsed() const { return deadline_.elapsed(); }
  // Throws BusyError once the read has been losing for the whole lock timeout.
  void note_loss();

 private:
  const Home& home_;
  os::Deadline deadline_;
  int64_t losses_ = 0;
};

// Calls `attempt(reading, retries)`, each time with a new reading, until it returns a value.
template <class Attempt>
auto retry(Session& session, const Attempt& attempt) {
  for (Retries retries(session.ring());; retries.note_loss()) {
    Reading reading(session.ring());
    if (auto result = attempt(reading, retries)) return std::move(*result);
  }
}

// Which rows to copy into a batch of items. An item is a row, a transition or a slice.
struct Plan {  // NOLINT(bugprone-exception-escape): moving a small_vector does not really throw
  // Some keys, and the rows to take them from. Every item has the same number of the ids.
  struct Line {
    const Selection* keys;
    std::vector<int64_t> ids;
  };

  Plan(std::shared_ptr<const Schema> schema, int64_t items);
  // All the keys of these rows, with an item for each row.
  Plan(const Selection& keys, std::vector<int64_t> ids);

  // A planner fills the columns that it computes, such as "index". The driver fills the lines'.
  Batch batch;
  boost::container::small_vector<Line, 2> lines;
  // The oldest row that each item rests on. Leave it empty if those are the first line's ids.
  std::vector<int64_t> oldest;
};

// A planner may refresh the reading. It returns nothing if the read must start again.
using Planner = std::function<std::optional<Plan>(Reading&, const Retries&)>;
// Plans one item, to take the place of item `index` of `batch`.
using ItemPlanner =
    std::function<std::optional<Plan>(Reading&, const Retries&, int64_t index, const Batch& batch)>;

// Reading rows:
//  1. Start a Reading, and ask the planner for a plan.
//  2. Copy each of the plan's lines.
//  3. Find the items whose oldest row a writer has overtaken. If there are none, the read is done.
//  4. With `replace`, plan and copy each such item anew, by itself. Without, start again.
Batch read_rows(Session& session, const Planner& planner, const ItemPlanner& replace = {},
                const Allocator& allocator = {});

// Steps 2 and 3, once. Returns whether every item is whole.
bool copy_whole(Session& session, const Reading& reading, Plan& plan,
                const Allocator& allocator = {});

// Room for `rows` rows of the keys. Ragged and value columns get theirs when they are copied.
Batch allocate_batch(const Selection& selection, int64_t rows);

}  // namespace tdstore::core
