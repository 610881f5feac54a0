// What `stats` gives, for a stream of batches from a store or from any file.
#pragma once

#include "store/stats/key_stats.h"
#include "tdstore/subset_options.h"

namespace tdstore::core {

// The keys of `schema` that `asked` names, or all of them, but only those that hold numbers. Throws
// SchemaError if there is none, or if `asked` names a single key that holds something else.
Keys keys_with_numbers(const Schema& schema, const Keys& asked);

// Not thread-safe.
class Statistics {
 public:
  // Every key of the schema must hold numbers. Of the options, it does not use `keys`.
  Statistics(std::shared_ptr<const Schema> schema, const StatsOptions& options);

  int64_t add(const Batch& batch);  // returns how many bytes it took in
  // One row, which has a group of figures in the place of each key. The counts are int64. The rest
  // is float64 if float32 could not hold every value of the key, and otherwise float32.
  Batch result() const;

 private:
  std::shared_ptr<const Schema> schema_;
  std::vector<double> quantiles_;
  std::map<size_t, KeyStats> keys_;  // by entry
};

}  // namespace tdstore::core
