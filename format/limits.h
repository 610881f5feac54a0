// The limits that spec/limits.md states.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tdstore::format {

inline constexpr size_t kMaxDepth = 64;
inline constexpr size_t kMaxRank = 64;
inline constexpr size_t kMaxFileNameBytes = 255;
inline constexpr size_t kMaxPathBytes = 3072;
inline constexpr size_t kMaxTreeEntries = 1'000'000;
// Each column is a mapping, and Linux allows a process 65,530 by default.
inline constexpr size_t kMaxStoreEntries = 30'000;
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 56;
inline constexpr int64_t kMaxRows = int64_t{1} << 55;
inline constexpr int64_t kMaxEncodedRowBytes = int64_t{1} << 30;
inline constexpr int64_t kMaxRowPieces = int64_t{1} << 20;
inline constexpr int64_t kMaxJpegSide = 65'500;
inline constexpr int64_t kMaxJpegPixels = int64_t{1} << 26;
inline constexpr int64_t kMaxSliceSteps = int64_t{1} << 27;
inline constexpr int64_t kMaxNStep = int64_t{1} << 20;
inline constexpr int64_t kMaxWorldSize = int64_t{1} << 20;
inline constexpr int64_t kMaxPrefetchDepth = 1024;
inline constexpr size_t kMaxLateTables = 256;
inline constexpr size_t kMaxConsumerNames = 256;
inline constexpr size_t kMaxConsumerNameBytes = 255;
inline constexpr size_t kMaxSubsetDepth = 64;
inline constexpr size_t kMaxSplitSides = 1024;
inline constexpr size_t kMaxQuantiles = 1024;
// The largest float32 to this power, times kMaxRows, is still a double.
inline constexpr double kMaxAlpha = 7;
inline constexpr int64_t kMaxJsonBytes = int64_t{256} << 20;
inline constexpr size_t kMaxJsonValues = size_t{8} << 20;
inline constexpr size_t kMaxJsonDepth = 200;
inline constexpr int64_t kMaxInflationRatio = 2000;
inline constexpr int64_t kAlwaysInflatedBytes = int64_t{64} << 20;

}  // namespace tdstore::format
