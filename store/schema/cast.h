// The casts that a write may make: within a kind, or from integer to float, and never overflowing.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "tdstore/dtype.h"

namespace tdstore::core {

// Whether it is a real float that can be cast.
bool is_float(DType dtype);
// The dtype of a complex number's two parts. Any other dtype is its own component.
DType component(DType dtype);
// The value of a float of 8 or 16 bits.
float widen(DType narrow, const std::byte* element);

bool can_cast(DType from, DType to);

// Whether the cast is from integers to floats, and would change one of them.
bool rounds_an_integer(DType from, const void* source, DType to, int64_t count);

// Rounds to nearest, as torch does. Returns the first value that overflows, if one does.
std::optional<std::string> cast(DType from, const void* source, DType to, void* out, int64_t count);

}  // namespace tdstore::core
