#include "store/stats/summary.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "store/schema/numbers.h"

namespace tdstore::core {
namespace {

constexpr int64_t kBlockElements = 2048;  // as doubles, they stay in the first-level cache
constexpr int kSmallestExponent = -1000;

struct BlockRange {
  double low;
  double high;
  bool is_finite;
};

// The loops keep this many running results each, so that no step waits for the one before it.
constexpr size_t kChains = 16;
using Chains = std::array<double, kChains>;

TDSTORE_WIDE_LOOP BlockRange range_of(const double* values, size_t count) {
  Chains low;
  Chains high;
  Chains zero{};  // NaN if any value is NaN or infinite
  low.fill(values[0]);
  high.fill(values[0]);
  for (const double* row = values; row < values + count; row += kChains) {
#pragma omp simd
    for (size_t i = 0; i < kChains; ++i) {
      low[i] = row[i] < low[i] ? row[i] : low[i];
      high[i] = row[i] > high[i] ? row[i] : high[i];
      zero[i] += row[i] * 0;
    }
  }
  return {std::ranges::min(low), std::ranges::max(high),
          std::reduce(zero.begin(), zero.end()) == 0};
}

// `scaled` is the value in units of the bins' width. A tiny negative value can scale to zero, but
// belongs below it.
double bin_at(double value, double scaled) {
  return std::min(std::floor(scaled), value < 0 ? -1.0 : scaled);
}

// In units of the bins' width and about the first value, so that nothing overflows or cancels.
struct BlockSums {
  double distances;
  double squares;
};

TDSTORE_WIDE_LOOP BlockSums place_in_bins(const double* values, size_t count, double scale,
                                          double first_bin, int32_t* bins) {
  const double origin = values[0] * scale;
  Chains distances{};
  Chains squares{};
  for (size_t first = 0; first < count; first += kChains) {
#pragma omp simd
    for (size_t i = 0; i < kChains; ++i) {
      const double scaled = values[first + i] * scale;
      distances[i] += scaled - origin;
      squares[i] += (scaled - origin) * (scaled - origin);
      bins[first + i] = static_cast<int32_t>(bin_at(values[first + i], scaled) - first_bin);
    }
  }
  return {std::reduce(distances.begin(), distances.end()),
          std::reduce(squares.begin(), squares.end())};
}

// Fills the last row of chains with the first value, which changes no range and no sum.
void pad(std::span<double> values) {
  std::fill_n(values.data() + values.size(), -values.size() % kChains, values[0]);
}

int64_t bin_of(double value, int exponent) {
  return static_cast<int64_t>(bin_at(value, std::ldexp(value, -exponent)));
}

}  // namespace

Summary::Summary(DType dtype)
    : dtype_(dtype),
      is_wide_integer_(dtype == DType::int64 || dtype == DType::uint64),
      exponent_(is_whole_number(dtype) ? 0 : kSmallestExponent),
      byte_counts_(is_whole_number(dtype) && dtype_size(dtype) == 1 ? 256 : 0) {}

std::optional<int64_t> Summary::add(const std::byte* data, int64_t count) {
  if (!byte_counts_.empty()) {
    count_bytes(data, count);
    return std::nullopt;
  }
  if (dtype_ == DType::int64) note_exact_range<int64_t>(data, count);
  if (dtype_ == DType::uint64) note_exact_range<uint64_t>(data, count);
  std::optional<int64_t> first_bad;
  std::array<double, kBlockElements> block;
  for (int64_t done = 0; done < count; done += kBlockElements) {
    const std::span<double> values(block.data(), std::min(kBlockElements, count - done));
    to_doubles(dtype_, data + done * dtype_size(dtype_), values);
    if (const std::optional<int64_t> bad = add_block(values); bad && !first_bad)
      first_bad = done + *bad;
  }
  return first_bad;
}

template <class Integer>
void Summary::note_exact_range(const std::byte* data, int64_t count) {
  if (count == 0) return;
  Integer low = std::numeric_limits<Integer>::max();
  Integer high = std::numeric_limits<Integer>::min();
  for (int64_t i = 0; i < count; ++i) {
    Integer value = 0;
    std::memcpy(&value, data + i * sizeof(value), sizeof(value));
    low = std::min(low, value);
    high = std::max(high, value);
  }
  exact_range_ = {std::min<long double>(exact_range_[0], low),
                  std::max<long double>(exact_range_[1], high)};
}

// Equal neighbours, as in most pictures, would wait for each other's counts in a single table.
void Summary::count_bytes(const std::byte* data, int64_t count) {
  constexpr int64_t kLanes = 8;
  constexpr int64_t kChunk = int64_t{1} << 30;
  const auto* bytes = reinterpret_cast<const uint8_t*>(data);
  while (count >= 4096) {
    std::array<std::array<uint32_t, 256 + 8>, kLanes> lanes{};
    const int64_t chunk = std::min(count, kChunk) / kLanes * kLanes;
    for (int64_t i = 0; i < chunk; i += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) ++lanes[lane][bytes[i + lane]];
    }
    for (const auto& lane : lanes) {
      for (size_t code = 0; code < 256; ++code) byte_counts_[code] += lane[code];
    }
    bytes += chunk;
    count -= chunk;
  }
  for (int64_t i = 0; i < count; ++i) ++byte_counts_[bytes[i]];
}

std::optional<int64_t> Summary::add_block(std::span<double> values) {
  std::optional<int64_t> first_bad;
  pad(values);
  BlockRange range = range_of(values.data(), values.size());
  if (!range.is_finite) {
    const auto is_bad = [](double value) { return !std::isfinite(value); };
    first_bad = std::ranges::find_if(values, is_bad) - values.begin();
    const int64_t nans =
        std::ranges::count_if(values, [](double value) { return std::isnan(value); });
    const size_t bad = std::ranges::remove_if(values, is_bad).size();
    nans_ += nans;
    infinities_ += static_cast<int64_t>(bad) - nans;
    values = values.first(values.size() - bad);
    if (values.empty()) return first_bad;
    pad(values);
    range = range_of(values.data(), values.size());
  }
  cover(range.low, range.high);
  std::array<int32_t, kBlockElements> places;
  const BlockSums sums = place_in_bins(values.data(), values.size(), std::ldexp(1.0, -exponent_),
                                       static_cast<double>(first_bin_), places.data());
  constexpr size_t kLanes = 4;
  std::array<std::array<int32_t, kBins>, kLanes> lanes{};
  size_t i = 0;
  for (; i + kLanes <= values.size(); i += kLanes) {
    for (size_t lane = 0; lane < kLanes; ++lane) ++lanes[lane][places[i + lane]];
  }
  for (; i < values.size(); ++i) ++lanes[0][places[i]];
  for (const auto& lane : lanes) {
    for (size_t bin = 0; bin < kBins; ++bin) bins_[bin] += lane[bin];
  }
  const long double width = std::ldexp(1.0, exponent_);
  const long double shift = static_cast<long double>(sums.distances) / values.size();
  moments_.merge(std::ssize(values), values[0] + shift * width,
                 (sums.squares - shift * sums.distances) * width * width);
  return first_bad;
}

void Summary::cover(double low, double high) {
  if (low >= minimum_ && high <= maximum_) return;
  minimum_ = std::min(minimum_, low);
  maximum_ = std::max(maximum_, high);
  // Bins narrower than the values' precision would have numbers that do not fit a double.
  const double largest = std::max({-minimum_, maximum_, 0x1p-1000});
  int exponent = std::max(exponent_, std::ilogb(largest) - 52);
  while (bin_of(maximum_, exponent) - bin_of(minimum_, exponent) >= kBins) ++exponent;
  const int64_t first_bin = bin_of(minimum_, exponent);
  std::array<int64_t, kBins> merged{};
  for (int bin = 0; bin < kBins; ++bin) {
    const int64_t place = ((first_bin_ + bin) >> std::min(exponent - exponent_, 63)) - first_bin;
    if (bins_[bin] > 0) merged[std::clamp<int64_t>(place, 0, kBins - 1)] += bins_[bin];
  }
  bins_ = merged;
  first_bin_ = first_bin;
  exponent_ = exponent;
}

void Summary::finish() {
  for (size_t code = 0; code < byte_counts_.size(); ++code) {
    const int64_t count = std::exchange(byte_counts_[code], 0);
    if (count == 0) continue;
    const auto byte = static_cast<std::byte>(code);
    double value = 0;
    to_doubles(dtype_, &byte, {&value, 1});
    cover(value, value);
    bins_[bin_of(value, exponent_) - first_bin_] += count;
    moments_.merge(count, value, 0);
  }
}

Histogram Summary::histogram() const {
  if (finite() == 0) return {};
  const int64_t used = bin_of(maximum_, exponent_) - first_bin_ + 1;
  return {first_bin_, std::ldexp(1.0, exponent_), {bins_.begin(), bins_.begin() + used}};
}

}  // namespace tdstore::core
