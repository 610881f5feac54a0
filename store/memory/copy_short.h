// Copying and comparing a few bytes, where a call to the C library would cost more than the work.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

namespace tdstore::core {

inline constexpr int64_t kShortCopyBytes = 256;

// Covers `bytes` with chunks of one size that is known when compiling. The last may overlap.
template <size_t kChunk = 16, class Visit>
[[gnu::always_inline]] inline void for_each_chunk(size_t bytes, const Visit& visit) {
  constexpr std::integral_constant<size_t, kChunk> kSize;
  if (bytes >= kChunk) {
    for (size_t at = 0; at + kChunk < bytes; at += kChunk) visit(at, kSize);
    visit(bytes - kChunk, kSize);
  } else if constexpr (kChunk > 1) {
    for_each_chunk<kChunk / 2>(bytes, visit);
  }
}

inline void copy_short(std::byte* out, const std::byte* in, size_t bytes) {
  for_each_chunk(bytes, [=](size_t at, auto size) { std::memcpy(out + at, in + at, size); });
}

[[gnu::always_inline]] inline bool is_equal_short(const void* left, const void* right,
                                                  size_t bytes) {
  bool is_equal = true;
  for_each_chunk<8>(bytes, [&](size_t at, auto size) {
    is_equal &= std::memcmp(static_cast<const char*>(left) + at,
                            static_cast<const char*>(right) + at, size) == 0;
  });
  return is_equal;
}

}  // namespace tdstore::core
