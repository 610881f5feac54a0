// Rows that were read from one store, as a write to another takes them.
#pragma once

#include <list>

#include "store/schema/key_edits.h"

namespace tdstore::core {

// It borrows the batch and the names.
class BatchFields {
 public:
  // `names` gives the batch's keys their new names, and may leave some out. It is for the rows from
  // `first` up to `stop`.
  BatchFields(const Batch& batch, const EditedSchema& names, int64_t first, int64_t stop);

  Fields fields() const { return fields_; }

 private:
  std::vector<Field> fields_;
  std::list<Shape> shapes_;
};

}  // namespace tdstore::core
