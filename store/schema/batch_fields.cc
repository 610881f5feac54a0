#include "store/schema/batch_fields.h"

#include "format/shape.h"

namespace tdstore::core {

BatchFields::BatchFields(const Batch& batch, const EditedSchema& names, int64_t first,
                         int64_t stop) {
  std::vector<size_t> leaves;
  for (size_t i = 0; i < batch.schema->size(); ++i) {
    if (!(*batch.schema)[i].is_group) leaves.push_back(i);
  }
  for (size_t next = 0; const Entry& entry : names.schema) {
    Field& field = fields_.emplace_back(Field{entry.name, entry.parent, Field::Kind::plain_group});
    if (entry.is_group) continue;
    const size_t column = leaves[names.origins[next++]];
    field.kind = Field::Kind::tensor;
    field.dtype = entry.dtype;
    field.shape = shapes_.emplace_back(format::with_rows(stop - first, entry.shape));
    if (!entry.is_variable()) {
      field.data =
          batch.columns[column].get() + first * format::byte_size(entry.dtype, entry.shape);
      continue;
    }
    const format::Coding coding(entry);
    const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[column].get());
    field.kind = entry.kind == Entry::Kind::ragged ? Field::Kind::ragged : Field::Kind::values;
    field.data = batch.columns[column].get() + coding.bytes_of(sizes, first * coding.pieces);
    field.sizes = sizes + first * coding.pieces * coding.rank;
    field.rank = entry.rank;
  }
}

}  // namespace tdstore::core
