// Rows that vouch for themselves: every byte follows from the row's value, so a row that mixes two
// writes shows.
#pragma once

#include <cstdint>
#include <vector>

#include "tdstore/core/store.h"
#include "tests/support/encoded_keys.h"

namespace tdstore::testing {

// Keys: "value" (int64), "wide" (`wide_bytes` of uint8), and "next/small" (3 of uint8).
class TestRows {
 public:
  static constexpr int64_t kWideBytes = 300;
  // Rows of this width also have EncodedKeys, and their store needs its encodings.
  static constexpr int64_t kWithEncodedKeys = 41;
  static Encodings encodings_for(int64_t wide_bytes);

  explicit TestRows(std::vector<int64_t> values, int64_t wide_bytes = kWideBytes);
  // The values first, first + 1, and so on.
  static TestRows range(int64_t first, int64_t count, int64_t wide_bytes = kWideBytes);

  // These borrow from the object.
  std::vector<core::Field> batch() const;
  std::vector<core::Field> row(int64_t index = 0) const;
  // Without the keys that cannot be updated.
  std::vector<core::Field> batch_update() const { return fields(0, 0); }
  std::vector<core::Field> row_update() const { return fields(0, 1); }

 private:
  std::vector<core::Field> fields(int64_t first_row, size_t first_dimension) const;

  std::vector<int64_t> values_;
  std::vector<uint8_t> wide_;
  std::vector<uint8_t> small_;
  Shape value_shape_, wide_shape_, small_shape_;
  std::optional<EncodedKeys> encoded_;
};

// Each row's value. Throws std::logic_error for a torn row. Other keys are ignored.
std::vector<int64_t> values_of(const core::Batch& batch);

// Of all live rows, oldest first. Empty if there is no schema.
std::vector<int64_t> values_of(const core::Store& store);

std::vector<int64_t> count_from(int64_t first, int64_t count);

}  // namespace tdstore::testing
