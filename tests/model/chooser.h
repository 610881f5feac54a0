// Random operations that suit the store as it is. An operation that joins any() is tried beside a
// second handle, under power losses, kills and failed calls, and while the folder is being copied.
#pragma once

#include <cstdint>
#include <optional>

#include "tests/model/workspace.h"
#include "tests/support/random.h"

namespace tdstore::testing {

class Chooser {
 public:
  Chooser(Random random, int64_t largest_capacity)
      : random_(random), largest_capacity_(largest_capacity) {}

  std::optional<int64_t> capacity();
  Operation any(const Model& now);
  Operation append(const Model& now);
  Operation update(const Model& now);  // there must have been a row

 private:
  Operation hide(const Model& now);
  Operation extend_from(const Model& now);  // there must be a live row
  Operation edit_keys(const Model& now);
  int64_t batch_size(const Model& now);
  // The first of `count` values that no other write has.
  int64_t new_values(int64_t count);

  Random random_;
  int64_t largest_capacity_;
  int64_t next_value_ = 1000;
};

}  // namespace tdstore::testing
