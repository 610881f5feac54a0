// Elements of any dtype as numbers to compute with.
#pragma once

#include <cstddef>
#include <span>

#include "format/wide_loop.h"
#include "tdstore/dtype.h"

namespace tdstore::core {

// Each of these includes the dtypes of the one before it.
bool is_whole_number(DType dtype);  // a bool or an integer
bool is_real(DType dtype);
bool is_number(DType dtype);  // which may be complex

// Fills `out` from `data`, which may be misaligned. A complex number gives its magnitude.
// Thread-safe.
void to_doubles(DType dtype, const std::byte* data, std::span<double> out);

}  // namespace tdstore::core
