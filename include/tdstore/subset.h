// Some of a store's rows, chosen by a rule. Store::subset and Store::split make them.
//
//   Subset good = store.subset({.where = {{{"next", "reward"}, ">", 0}}});
//   TensorDict batch = good.sample(256);
#pragma once

#include <memory>
#include <vector>

#include "tdstore/core/subset.h"
#include "tdstore/store.h"

namespace tdstore {

// A subset copies no row. Each call first takes in the appends, evictions and updates that any
// process has made. It is thread-safe, though calls take turns, and it survives fork. Copies are
// cheap. It keeps its store open until Store::close is called, after which it throws ClosedError.
//
// Positions count the subset's rows from the oldest, or from the newest if they are negative.
class Subset {
 public:
  int64_t size() const { return engine_.size(); }
  at::Tensor ids() const;  // ascending
  // The store's episodes that have a row in the subset. Without episodes this throws SchemaError.
  std::vector<Episode> episodes() const { return engine_.episodes(); }

  // Uniform, with replacement. Throws EmptyError if the subset has no row.
  TensorDict sample(int64_t batch_size, const SampleOptions& options = {}) const;
  TensorDict operator[](int64_t position) const;
  TensorDict operator[](const Slice& positions) const;
  TensorDict take(const at::Tensor& positions, const Keys& keys = {}) const;

  // As Store's, but of this subset's rows alone.
  Subset subset(const SubsetOptions& options) const;
  std::vector<Subset> split(const std::vector<double>& fractions, uint64_t seed = 0) const;
  TensorDict stats(const StatsOptions& options = {}) const;

  const Store& store() const { return *store_; }
  const core::Subset& engine() const { return engine_; }

 private:
  friend class Store;
  explicit Subset(core::Subset engine);
  TensorDict to_tensordict(const core::Batch& batch, bool as_row = false) const;

  core::Subset engine_;
  std::shared_ptr<const Store> store_;
};

}  // namespace tdstore
