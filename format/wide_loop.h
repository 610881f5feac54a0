// Loops that use wider instructions where the processor has them.
#pragma once

#include <cstddef>  // for __GLIBC__

// For a function that is built twice, and chosen when the program starts.
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && \
    !defined(__SANITIZE_THREAD__)
#define TDSTORE_WIDE_LOOP __attribute__((target_clones("avx2", "default")))
#else
#define TDSTORE_WIDE_LOOP
#endif
