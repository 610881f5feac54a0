// The engine's subsets. tdstore::Subset and the Python package wrap them.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include "tdstore/core/store.h"
#include "tdstore/subset_options.h"

namespace tdstore::core {

// The options of each call that led from a store to a subset, in order. An empty rule keeps every
// row.
using SubsetRule = std::vector<SubsetOptions>;

// The rows of a store that meet a rule. It copies no row, and each call first takes in the appends,
// evictions and updates since the last one. It is thread-safe, though calls take turns, and it
// survives fork. Copies share their state. It keeps its store open until Store::close is called.
class Subset {
 public:
  // Throws ArgumentError, MissingKeyError or SchemaError for a rule that the store cannot test. If
  // the store has no schema yet, the first call that finds one throws instead.
  explicit Subset(const Store& store, SubsetRule rule = {});

  const Store& store() const;
  Store share_store() const;  // the same handle, for a front to keep
  const SubsetRule& rule() const;

  Subset subset(const SubsetOptions& options) const;
  // Deals whole episodes into subsets. Store::take_warnings tells of any that is empty.
  std::vector<Subset> split(std::span<const double> fractions, uint64_t seed = 0) const;

  int64_t size() const;
  std::vector<int64_t> ids() const;       // in order
  std::vector<Episode> episodes() const;  // those that have a row in the subset, by id

  // Copies. Positions count the subset's rows, from the oldest, or from the newest if negative.
  Batch sample(int64_t rows, const SampleOptions& options = {}) const;  // uniform, with replacement
  Batch take(std::span<const int64_t> positions, const Keys& keys = {}) const;
  Batch slice(const Slice& positions, const Keys& keys = {}) const;
  // Of ascending ids that ids() gave earlier, the rows that are still live and still meet `where`.
  Batch get_passing(std::span<const int64_t> ids, const Keys& keys = {}) const;

  // One row, which has a group for each key: "count", "mean", "std", "min", "max" and the
  // quantiles.
  Batch stats(const StatsOptions& options = {}) const;

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace tdstore::core
