// Elements of any dtype as numbers to compute with.
#pragma once

#include <cstddef>
#include <span>

#include "tdstore/dtype.h"

namespace tdstore::cli {

bool is_real(DType dtype);  // booleans and integers are
bool is_complex(DType dtype);

// Fills `out` from `data`, which may be misaligned. A complex number gives its magnitude.
void to_doubles(DType dtype, const std::byte* data, std::span<double> out);

}  // namespace tdstore::cli
