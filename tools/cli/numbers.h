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

namespace tdstore::cli {

bool is_real(DType dtype);  // booleans and integers are
bool is_complex(DType dtype);

// Fills `out` from `data`, which may be misaligned. A complex number gives its magnitude.
void to_doubles(DType dtype, const std::byte* data, std::span<double> out);

}  // namespace tdstore::cli
