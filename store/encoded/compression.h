// zstd, one piece at a time. Thread-safe.
#pragma once

#include <cstddef>
#include <span>

namespace tdstore::core {

// The size of the result, or 0 if it does not fit in `out`.
size_t compress_piece(std::span<const std::byte> piece, std::span<std::byte> out) noexcept;
// False unless `stored` decodes to exactly `out`.
bool decompress_piece(std::span<const std::byte> stored, std::span<std::byte> out) noexcept;
// Whether `stored` states that it decodes to this many bytes.
bool states_size(std::span<const std::byte> stored, size_t bytes) noexcept;

}  // namespace tdstore::core
