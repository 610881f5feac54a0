#include "store/encoded/compression.h"

#include <zstd.h>

#include <cstring>
#include <memory>

#include "format/checksum.h"
#include "format/jpeg.h"

namespace tdstore::core {
namespace {

// Empty if the piece does not shrink, or finds no memory to shrink in.
std::vector<std::byte> compress_piece(std::span<const std::byte> piece) noexcept try {
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                                ZSTD_freeCCtx);
  if (!context) return {};
  const auto room = std::make_unique_for_overwrite<std::byte[]>(piece.size() - 1);
  const size_t size = ZSTD_compressCCtx(context.get(), room.get(), piece.size() - 1, piece.data(),
                                        piece.size(), ZSTD_CLEVEL_DEFAULT);
  if (ZSTD_isError(size) != 0) return {};
  return {room.get(), room.get() + size};
} catch (const std::exception&) {
  return {};
}

bool decompress_piece(std::span<const std::byte> stored, std::span<std::byte> out) noexcept {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                ZSTD_freeDCtx);
  return context && ZSTD_decompressDCtx(context.get(), out.data(), out.size(), stored.data(),
                                        stored.size()) == out.size();
}

}  // namespace

StoredPiece encode_piece(std::span<const std::byte> piece, const format::Coding& coding,
                         std::vector<std::byte>& memory) noexcept {
  if (piece.empty()) return {};
  std::span<const std::byte> stored = piece;
  if (coding.jpeg) {
    stored = memory = format::encode_jpeg(piece.data(), *coding.jpeg);
  } else if (coding.is_compressed) {
    memory = compress_piece(piece);
    if (!memory.empty()) stored = memory;
  }
  return {stored, hash_of_stored(stored)};
}

void check_encoded(std::span<const std::byte> piece, const StoredPiece& stored) {
  if (!piece.empty() && stored.bytes.empty()) throw std::bad_alloc();
}

bool decode_piece(std::span<const std::byte> stored, const format::Coding& coding,
                  std::span<std::byte> out) noexcept {
  if (coding.needs_decoding(std::ssize(stored), std::ssize(out))) {
    return coding.jpeg ? format::decode_jpeg(stored, *coding.jpeg, out.data())
                       : decompress_piece(stored, out);
  }
  if (stored.size() > out.size()) return false;
  if (stored.empty()) {
    std::memset(out.data(), 0, out.size());
  } else {
    std::memcpy(out.data(), stored.data(), out.size());
  }
  return true;
}

bool states_size(std::span<const std::byte> stored, size_t bytes) noexcept {
  return ZSTD_getFrameContentSize(stored.data(), stored.size()) == bytes;
}

uint32_t hash_of_stored(std::span<const std::byte> stored) noexcept {
  return static_cast<uint32_t>(format::checksum(stored.data(), stored.size()));
}

}  // namespace tdstore::core
