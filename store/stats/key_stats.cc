#include "store/stats/key_stats.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <set>

#include "format/golden_ratio.h"
#include "format/limits.h"
#include "format/mix_bits.h"
#include "format/shape.h"
#include "format/text.h"
#include "store/memory/buffer_pool.h"
#include "store/os/waiting.h"
#include "store/schema/numbers.h"

namespace tdstore::core {
namespace {

constexpr int64_t kBlockValues = 1024;  // of each channel
constexpr int64_t kLargestSample = 1 << 18;
constexpr int64_t kSmallestSample = 32;
constexpr int64_t kQuantileBytesForKey = int64_t{64} << 20;
constexpr int64_t kQuantileBytesForAll = int64_t{256} << 20;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

int64_t elements_in(std::span<const int64_t> shape) {
  return format::byte_size(DType::uint8, shape);
}

// Calls `work` with the size of an element as a constant, so that copying one is a single move.
template <class Work>
void with_element_size(DType dtype, const Work& work) {
  switch (dtype_size(dtype)) {
    case 1: return work(std::integral_constant<int64_t, 1>());
    case 2: return work(std::integral_constant<int64_t, 2>());
    case 4: return work(std::integral_constant<int64_t, 4>());
    case 8: return work(std::integral_constant<int64_t, 8>());
    default: return work(std::integral_constant<int64_t, 16>());
  }
}

// `ranked(k)` gives the value that has k smaller ones among `count`.
template <class Ranked>
double interpolate(double quantile, int64_t count, const Ranked& ranked) {
  if (count == 0) return kNaN;
  const double place = quantile * static_cast<double>(count - 1);
  const auto below = static_cast<int64_t>(place);
  const double low = ranked(below);
  return std::lerp(low, ranked(std::min(below + 1, count - 1)), place - static_cast<double>(below));
}

}  // namespace

std::vector<double> checked_quantiles(std::span<const double> quantiles) {
  if (quantiles.size() > format::kMaxQuantiles)
    fail<ArgumentError>("{} quantiles are too many; ask for at most {}", quantiles.size(),
                        format::kMaxQuantiles);
  std::vector<double> distinct;
  std::set<std::string> names;
  for (const double quantile : quantiles) {
    if (!(quantile >= 0 && quantile <= 1))
      fail<ArgumentError>("a quantile must be from 0 to 1, such as 0.99, but one is {}", quantile);
    if (names.insert(quantile_name(quantile)).second) distinct.push_back(quantile);
  }
  return distinct;
}

std::string quantile_name(double quantile) {
  std::string name = fmt::format("q{:013.10f}", std::abs(quantile) * 100);
  name.erase(name.find_last_not_of('0') + 1);
  if (name.back() == '.') name.pop_back();
  return name;
}

// The sums are about the first value, so that they do not cancel, and long, so that they do not
// overflow.
void KeyStats::Channel::add(std::span<const double> values) {
  const auto first =
      std::ranges::find_if(values, [](double value) { return std::isfinite(value); });
  if (first == values.end()) return;
  const long double origin = *first;
  long double distances = 0;
  long double squares = 0;
  double low = minimum;
  double high = maximum;
  int64_t count = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    const long double distance = value - origin;
    distances += distance;
    squares += distance * distance;
    low = std::min(low, value);
    high = std::max(high, value);
    ++count;
  }
  minimum = low;
  maximum = high;
  const long double shift = distances / count;
  moments.merge(count, origin + shift, squares - shift * distances);
}

void KeyStats::Channel::add(double value, int64_t count) {
  moments.merge(count, value, 0);
  minimum = std::min(minimum, value);
  maximum = std::max(maximum, value);
}

KeyStats::KeyStats(Key key, DType dtype, const Shape& item_shape, Options options)
    : key_(std::move(key)), dtype_(dtype), options_(std::move(options)) {
  const bool is_ragged = std::ranges::count(item_shape, -1) > 0;
  std::optional<int64_t>& axis = options_.channel_axis;
  if (!axis) {
    make_channels(is_ragged ? Shape() : item_shape);
    return;
  }
  const int64_t rank = std::ssize(item_shape);
  if (*axis < -rank || *axis >= rank) {
    fail<ArgumentError>(
        "the channel axis of {} is {}, but a row of that key has {} dimensions; count the axes of "
        "one row, without the batch",
        quote_key(key_), *axis, rank);
  }
  if (*axis < 0) *axis += rank;
  shape_ = {0};
  if (!is_ragged) make_channels({item_shape[*axis]});
}

void KeyStats::make_channels(Shape shape) {
  const int64_t count = elements_in(shape);
  const int64_t size = dtype_size(dtype_);
  const int64_t budget = std::min(kQuantileBytesForKey, kQuantileBytesForAll / options_.keys) /
                         std::max<int64_t>(count, 1);
  const bool counts_bytes = size == 1 && budget >= 256 * int64_t{sizeof(int64_t)};
  if (!counts_bytes && !options_.quantiles.empty())
    sample_size_ = std::clamp(budget / size, kSmallestSample, kLargestSample);
  check_fits_memory(static_cast<double>(count), int64_t{sizeof(Channel)} + sample_size_ * size);
  channels_.resize(count);
  if (counts_bytes) byte_counts_.resize(count * 256);
  if (sample_size_ > 0) samples_ = allocate_bytes(count * sample_size_ * size);
  shape_ = std::move(shape);
  has_channels_ = true;
}

// The data is [any number, channels, run]. So a channel's values come in runs of that length.
void KeyStats::add(const std::byte* data, std::span<const int64_t> item_shape, int64_t count) {
  const int64_t elements = elements_in(item_shape) * count;
  if (elements == 0) return;
  int64_t run = 1;
  if (const std::optional<int64_t> axis = options_.channel_axis) {
    if (!has_channels_) make_channels({item_shape[*axis]});
    if (item_shape[*axis] != channels()) {
      fail<SchemaError>(
          "the ragged key {} has both {} and {} channels along axis {}; choose an axis whose size "
          "does not vary",
          quote_key(key_), channels(), item_shape[*axis], *axis);
    }
    run = elements_in(item_shape.subspan(*axis + 1));
  }
  const int64_t values = elements / channels();
  for (int64_t first = 0; first < values; first += kBlockValues)
    add_block(data, first, std::min(kBlockValues, values - first), run);
}

// Takes in `count` values of each channel, from its value number `first` in `data`.
void KeyStats::add_block(const std::byte* data, int64_t first, int64_t count, int64_t run) {
  // NOLINTBEGIN(*-member-init)
  std::array<int64_t, kBlockValues> places;                     // in `data`, for the first channel
  std::array<std::pair<int32_t, int32_t>, kBlockValues> picks;  // a value, and its slot in a sample
  std::array<std::byte, kBlockValues * 16> elements;
  std::array<double, kBlockValues> values;
  // NOLINTEND(*-member-init)
  const int64_t gap = (channels() - 1) * run;
  for (int64_t i = 0, place = first + first / run * gap, left = run - first % run; i < count; ++i) {
    places[i] = place++;
    if (--left > 0) continue;
    place += gap;
    left = run;
  }
  if (!byte_counts_.empty()) {
    for (int64_t channel = 0; channel < channels(); ++channel) {
      int64_t* counts = byte_counts_.data() + channel * 256;
      const auto* bytes = reinterpret_cast<const uint8_t*>(data) + channel * run;
      for (int64_t i = 0; i < count; ++i) ++counts[bytes[places[i]]];
    }
    return;
  }

  // Reservoir sampling. A value's number decides its slot, so the same values give the same sample.
  size_t picked = 0;
  for (int64_t i = 0; i < count && sample_size_ > 0; ++i, ++seen_) {
    const __uint128_t hash = format::mix_bits(seen_ * format::kGoldenRatio);
    const auto slot = seen_ < sample_size_ ? seen_ : static_cast<int64_t>(hash * (seen_ + 1) >> 64);
    if (slot < sample_size_) picks[picked++] = {i, slot};
  }
  with_element_size(dtype_, [&](auto size) {
    for (int64_t channel = 0; channel < channels(); ++channel) {
      const std::byte* source = data + channel * run * size;
      for (int64_t i = 0; i < count; ++i)
        std::memcpy(&elements[i * size], source + places[i] * size, size);
      for (const auto& [i, slot] : std::span(picks.data(), picked))
        std::memcpy(samples_.get() + (channel * sample_size_ + slot) * size, &elements[i * size],
                    size);
      const std::span block(values.data(), count);
      to_doubles(dtype_, elements.data(), block);
      channels_[channel].add(block);
    }
  });
}

std::vector<double> KeyStats::sampled_values(int64_t channel) const {
  std::vector<double> values(std::min(seen_, sample_size_));
  if (values.empty()) return values;
  to_doubles(dtype_, samples_.get() + channel * sample_size_ * dtype_size(dtype_), values);
  std::erase_if(values, [](double value) { return !std::isfinite(value); });
  return values;
}

std::vector<std::pair<double, int64_t>> KeyStats::counted_values(int64_t channel) const {
  std::vector<std::pair<double, int64_t>> counted;
  if (byte_counts_.empty()) return counted;
  std::array<uint8_t, 256> codes{};
  std::array<double, 256> values{};
  std::iota(codes.begin(), codes.end(), 0);
  to_doubles(dtype_, reinterpret_cast<const std::byte*>(codes.data()), values);
  for (const uint8_t code : codes) {
    const int64_t count = byte_counts_[channel * 256 + code];
    if (count > 0 && std::isfinite(values[code])) counted.emplace_back(values[code], count);
  }
  std::ranges::sort(counted);
  return counted;
}

KeyStats::Figures KeyStats::figures(int64_t channel) const {
  if (channel % std::max<int64_t>(kLargestSample / std::max<int64_t>(sample_size_, 256), 1) == 0)
    os::check_interrupt();
  Channel all = channels_[channel];
  const std::vector<std::pair<double, int64_t>> counted = counted_values(channel);
  for (const auto& [value, count] : counted) all.add(value, count);
  const int64_t count = all.moments.count();
  if (count == 0) return {0, kNaN, kNaN, kNaN, kNaN, std::vector(options_.quantiles.size(), kNaN)};

  std::vector<double> sample = sampled_values(channel);
  const bool is_sorted = options_.quantiles.size() > 4;  // which is then the quicker way
  if (is_sorted) std::ranges::sort(sample);
  const auto ranked = [&](int64_t rank) {
    for (const auto& [value, times] : counted) {
      if (rank < times) return value;
      rank -= times;
    }
    if (!is_sorted) std::ranges::nth_element(sample, sample.begin() + rank);
    return sample[rank];
  };
  Figures figures{count, all.moments.mean(), all.moments.deviation(), all.minimum, all.maximum, {}};
  for (const double quantile : options_.quantiles) {
    figures.quantiles.push_back(
        quantile == 0 ? all.minimum
        : quantile == 1
            ? all.maximum
            : interpolate(quantile, counted.empty() ? std::ssize(sample) : count, ranked));
  }
  return figures;
}

}  // namespace tdstore::core
