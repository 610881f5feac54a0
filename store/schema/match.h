// The rules for what may be written: from a caller's fields to rows that fit a schema.
#pragma once

#include <boost/container/small_vector.hpp>

#include "store/schema/fields.h"
#include "store/schema/table.h"

namespace tdstore::core {

enum class Coverage : uint8_t {
  all_keys,
  some_keys,
  late_keys,  // all the keys of a late table
};

// A piece as a segment holds it, which may be compressed.
struct StoredPiece {
  std::span<const std::byte> bytes{};
  uint32_t hash = 0;
};

// Checked and cast.
struct Rows {
  // Of one piece of a ragged or value leaf. Null for other leaves, and in rows of zeros.
  const int64_t* sizes_of(size_t leaf, const format::Coding& coding, int64_t piece) const {
    return sizes.empty() || sizes[leaf] == nullptr ? nullptr : sizes[leaf] + piece * coding.rank;
  }
  // The leaf's pieces if they came as they are stored, and otherwise null.
  const StoredPiece* stored_of(size_t leaf) const {
    return stored.empty() ? nullptr : stored[leaf];
  }

  int64_t count = 0;
  // One for each leaf. Null stands for zeros in an append, and for no change in an update.
  boost::container::small_vector<const std::byte*, 16> columns{};
  std::vector<Bytes> casts{};
  std::vector<const int64_t*> sizes{};  // one for each leaf, if any is encoded
  std::vector<std::string> warnings{};  // for the user, about what was rounded or left out
  // With JPEG files, or in a copy from another store, one for each leaf. Where it is not null, it
  // has that leaf's pieces, which are written as they are, and the leaf's column does not count.
  std::vector<const StoredPiece*> stored{};
};

// Throws SchemaError, naming the key.
Rows match(Fields fields, Form form, Coverage coverage, const WholeTable& table,
           const format::Manifest& manifest);

}  // namespace tdstore::core
