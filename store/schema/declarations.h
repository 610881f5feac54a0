// What ragged=, dedup=, frame_stack=, compress= and jpeg= mean for each key.
#pragma once

#include "tdstore/core/batch.h"

namespace tdstore::core {

// The key that holds the pair's next step.
Key partner_of(const Dedup& pair);

bool is_declared_ragged(const Key& key, const Encodings& encodings);
bool is_declared_compressed(const Key& key, const Encodings& encodings);
std::optional<int> declared_jpeg_quality(const Key& key, const Encodings& encodings);
bool is_declared_stack(const Key& key, int64_t frames, const Encodings& encodings);

// Sets how the tensor or value `entry` is encoded. Throws SchemaError if it cannot be.
void apply_encodings(const Key& key, const Encodings& encodings, size_t batch_rank, Entry& entry);

// Throws SchemaError for a declared key that the schema lacks.
void check_encodings_apply(const Schema& schema, const Encodings& encodings);

// Whether the schema has the declared keys, and they are encoded at least as declared.
bool has_encodings(const Schema& schema, const Encodings& encodings);

// Throws SchemaError, naming the option, if `asked` has what `kept` does not.
void check_encodings_agree(const Encodings& asked, const Encodings& kept, const Path& path);

}  // namespace tdstore::core
