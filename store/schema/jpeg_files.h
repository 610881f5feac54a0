// Frames that a write gives as the bytes of JPEG files, which are stored as they are.
#pragma once

#include "store/schema/match.h"

namespace tdstore::core {

// The row's dimensions that count frames: [4] for [4, 96, 96, 3], and [3] for a stack of three that
// is joined along the channels, as [9, 84, 84]. It keeps the `batch_rank` of the key's group.
Shape shape_of_stack(const Entry& entry, size_t batch_rank);
// The shape that one row of the schema's key has in `field`, which may hold files.
Shape row_shape_in(const Field& field, const Schema& schema, size_t index);

// For a first write: makes `entry`, which has the field's shape, a key of such frames with
// channels last. Throws SchemaError.
void infer_from_jpeg_files(const Field& field, const Key& key, Entry& entry);

// Checks every file of the field, and returns them as pieces. They borrow from the field, and
// `rows` keeps the list. Throws SchemaError.
const StoredPiece* match_jpeg_files(Fields fields, size_t index, Form form, const Entry& entry,
                                    Rows& rows);

}  // namespace tdstore::core
