// The schema that a store's first write gives it.
#pragma once

#include "store/schema/match.h"

namespace tdstore::core {

// Whether it is a batch of no rows with an empty list in it. Such a list tells neither a dtype nor
// a shape, so the batch must not fix the schema.
bool is_untyped_empty_batch(Fields fields, Form form, const format::Manifest& manifest);

// The schema that the fields make, and the fields matched against it. Trying both before anything
// is written lets a bad first write leave no trace.
class Trial {
 public:
  // With `some_keys`, the fields need not have every key that the manifest declares.
  Trial(Fields fields, Form form, const format::Manifest& manifest,
        Coverage coverage = Coverage::all_keys);

  const WholeTable& whole() const { return table_->whole(); }
  const Schema& schema() const { return *whole().schema; }

  Rows rows;

 private:
  std::unique_ptr<Table> table_;
};

}  // namespace tdstore::core
