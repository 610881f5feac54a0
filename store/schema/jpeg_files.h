// Frames that a write gives as the bytes of JPEG files, which are stored as they are.
#pragma once

#include "store/schema/match.h"

namespace tdstore::core {

// For a first write: makes `entry`, which has the field's shape, a key of such frames with
// channels last. Throws SchemaError.
void infer_from_jpeg_files(const Field& field, const Key& key, Entry& entry);

// Checks every file of the field, and returns them as pieces. They borrow from the field, and
// `rows` keeps the list. Throws SchemaError.
const StoredPiece* match_jpeg_files(Fields fields, size_t index, Form form, const Entry& entry,
                                    Rows& rows);

}  // namespace tdstore::core
