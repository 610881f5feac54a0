// Between a piece and its stored form, which is its own bytes, zstd or JPEG. Thread-safe.
#pragma once

#include <span>
#include <vector>

#include "store/schema/match.h"

namespace tdstore::core {

// Decoding takes about as long as copying this many times the bytes.
inline constexpr int64_t kDecodeCost = 8;

// It borrows from `piece`, or else `memory` receives its bytes. If a JPEG frame finds no memory,
// the result is empty; see check_encoded().
StoredPiece encode_piece(std::span<const std::byte> piece, const format::Coding& coding,
                         std::vector<std::byte>& memory) noexcept;
// Throws std::bad_alloc if `stored` is such a result.
void check_encoded(std::span<const std::byte> piece, const StoredPiece& stored);
// False unless `stored` decodes to exactly as many bytes as `out` has.
bool decode_piece(std::span<const std::byte> stored, const format::Coding& coding,
                  std::span<std::byte> out) noexcept;
// Whether a zstd piece states that it decodes to this many bytes.
bool states_size(std::span<const std::byte> stored, size_t bytes) noexcept;
uint32_t hash_of_stored(std::span<const std::byte> stored) noexcept;

}  // namespace tdstore::core
