#include "store/encoded/compression.h"

#include <zstd.h>

#include <memory>

namespace tdstore::core {

size_t compress_piece(std::span<const std::byte> piece, std::span<std::byte> out) noexcept {
  thread_local const std::unique_ptr<ZSTD_CCtx, size_t (*)(ZSTD_CCtx*)> context(ZSTD_createCCtx(),
                                                                                ZSTD_freeCCtx);
  if (!context) return 0;
  const size_t size = ZSTD_compressCCtx(context.get(), out.data(), out.size(), piece.data(),
                                        piece.size(), ZSTD_CLEVEL_DEFAULT);
  return ZSTD_isError(size) != 0 ? 0 : size;
}

bool decompress_piece(std::span<const std::byte> stored, std::span<std::byte> out) noexcept {
  thread_local const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(),
                                                                                ZSTD_freeDCtx);
  return context && ZSTD_decompressDCtx(context.get(), out.data(), out.size(), stored.data(),
                                        stored.size()) == out.size();
}

bool states_size(std::span<const std::byte> stored, size_t bytes) noexcept {
  return ZSTD_getFrameContentSize(stored.data(), stored.size()) == bytes;
}

}  // namespace tdstore::core
