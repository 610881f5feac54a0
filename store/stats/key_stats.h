// The statistics of one key, for each element or each channel, in one pass and bounded memory.
#pragma once

#include <limits>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "store/stats/moments.h"
#include "tdstore/core/batch.h"

namespace tdstore::core {

// Drops those whose name comes twice. Throws ArgumentError unless each is from 0 to 1.
std::vector<double> checked_quantiles(std::span<const double> quantiles);
// "q01" for 0.01, and "q99.9" for 0.999.
std::string quantile_name(double quantile);

// A channel is a series of values that gets figures of its own: one element of a dense key, one
// index along a channel axis, or all the values of a ragged key.
//
// NaN and the infinities are left out. Quantiles interpolate as NumPy's do. They come from a count
// of each value if the dtype has one byte, and otherwise from a uniform sample of the values, which
// has them all until it is full.
class KeyStats {
 public:
  struct Options {
    std::vector<double> quantiles{};        // checked
    std::optional<int64_t> channel_axis{};  // of an item
    int64_t keys = 1;                       // how many keys share the memory for quantiles
  };
  // Without a finite value, all but the count are NaN.
  struct Figures {
    int64_t count;
    double mean;
    double deviation;
    double minimum;
    double maximum;
    std::vector<double> quantiles;
  };

  // An item is a row of a dense key, or a piece of a ragged one. Give -1 for each size of a piece.
  // Throws ArgumentError for an axis that the items lack, or if the figures would not fit in
  // memory.
  KeyStats(Key key, DType dtype, const Shape& item_shape, Options options);

  // Takes in `count` items of one shape, which may be misaligned. Throws SchemaError for a piece
  // that has another number of channels than the first.
  void add(const std::byte* data, std::span<const int64_t> item_shape, int64_t count = 1);

  // Of the channels: a dense item's shape, one size with a channel axis, or else no size.
  const Shape& shape() const { return shape_; }
  int64_t channels() const { return std::ssize(channels_); }
  Figures figures(int64_t channel) const;

 private:
  struct Channel {
    void add(std::span<const double> values);
    void add(double value, int64_t count);

    Moments moments;
    double minimum = std::numeric_limits<double>::infinity();
    double maximum = -std::numeric_limits<double>::infinity();
  };

  void make_channels(Shape shape);
  void add_block(const std::byte* data, int64_t first, int64_t count, int64_t run);
  // The finite values that the quantiles come from, in any order.
  std::vector<double> sampled_values(int64_t channel) const;
  // The finite values that have been counted, in order, each with its count.
  std::vector<std::pair<double, int64_t>> counted_values(int64_t channel) const;

  Key key_;
  DType dtype_;
  Options options_;
  bool has_channels_ = false;  // a ragged key's first piece says how many it has
  Shape shape_;
  std::vector<Channel> channels_;
  int64_t seen_ = 0;                  // values in each channel
  std::vector<int64_t> byte_counts_;  // 256 for each channel, in place of everything else
  int64_t sample_size_ = 0;           // for each channel
  Bytes samples_;
};

}  // namespace tdstore::core
