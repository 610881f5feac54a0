// Batches in which one number, or one value such as a string, serves every row.
#pragma once

#include <list>
#include <optional>
#include <vector>

#include "format/manifest.h"
#include "store/schema/table.h"

namespace tdstore::core {

// The same fields, with each one that has no dimensions repeated. It borrows the others' data.
class RepeatedFields {
 public:
  // Without `rows`, the fields that have dimensions give the count. `table` is null before the
  // first write. What cannot be repeated is left for match() to refuse.
  RepeatedFields(Fields given, std::optional<int64_t> rows, Table* table,
                 const format::Manifest& manifest);

  Fields fields() const { return fields_.empty() ? given_ : fields_; }

 private:
  void repeat(Field& field, Shape shape);

  Fields given_;
  std::vector<Field> fields_;
  std::list<Shape> shapes_;
  std::vector<Bytes> memory_;
};

}  // namespace tdstore::core
