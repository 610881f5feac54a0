// Elements of any dtype as numbers to compute with.
#pragma once

#include <cstddef>
#include <span>

#include "tdstore/dtype.h"

// For a function that is built twice, and chosen when the program starts.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define TDSTORE_WIDE_LOOP __attribute__((target_clones("avx2", "default")))
#else
#define TDSTORE_WIDE_LOOP
#endif

namespace tdstore::core {

// Each of these includes the dtypes of the one before it.
bool is_whole_number(DType dtype);  // a bool or an integer
bool is_real(DType dtype);
bool is_number(DType dtype);  // which may be complex

// Fills `out` from `data`, which may be misaligned. A complex number gives its magnitude.
// Thread-safe.
void to_doubles(DType dtype, const std::byte* data, std::span<double> out);

}  // namespace tdstore::core
