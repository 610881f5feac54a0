// The rules for what may be written: from a caller's fields to a schema, or to rows that fit one.
#pragma once

#include <boost/container/small_vector.hpp>

#include "format/store_files.h"
#include "store/schema/table.h"

namespace tdstore::core {

enum class Form : uint8_t {
  row,    // no leading dimension
  batch,  // one leading dimension of rows
};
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

bool is_excluded(const Key& key, const format::Manifest& manifest);

Key field_key(Fields fields, size_t index);

// Whether it is a batch of no rows with an empty list in it. Such a list tells neither a dtype nor
// a shape, so the batch must not fix the schema.
bool is_untyped_empty_batch(Fields fields, Form form, const format::Manifest& manifest);

// Throws SchemaError, naming the key.
Rows match(Fields fields, Form form, Coverage coverage, const WholeTable& table,
           const format::Manifest& manifest);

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
