// Batches that have several dimensions of rows, such as [envs, steps] or [slices, steps].
#pragma once

#include <deque>
#include <list>
#include <optional>
#include <vector>

#include "tdstore/core/batch.h"

namespace tdstore::core {

// How many dimensions field `index` has before those of one stored row. None for a group, and for
// a key that the schema lacks.
std::optional<int64_t> leading_rank(Fields fields, size_t index, const Schema& schema);

// The same fields with one dimension of rows in place of `leading`. It borrows their data.
class FlatFields {
 public:
  // A key of another shape is marked for match() to refuse. `source` says where `leading` comes
  // from.
  FlatFields(Fields given, std::span<const int64_t> leading, std::string_view source);

  Fields fields() const { return fields_; }

 private:
  std::vector<Field> fields_;
  std::deque<Shape> shapes_;
  std::list<std::string> faults_;
};

}  // namespace tdstore::core
