// The statistics of a stream of elements, in one pass and a fixed amount of memory.
#pragma once

#include <array>
#include <cstddef>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "store/stats/moments.h"
#include "tdstore/dtype.h"

namespace tdstore::core {

// Bin i counts the values in [(first + i) * width, (first + i + 1) * width).
struct Histogram {
  double edge(size_t bin) const {
    return static_cast<double>(first + static_cast<int64_t>(bin)) * width;
  }

  int64_t first = 0;
  double width = 0;
  std::vector<int64_t> counts;
};

// Everything but the counts of NaN and the infinities is of the finite values.
//
// The histogram's range is not known in advance. So its bins are as wide as a power of two and
// aligned to zero, and merge in pairs, exactly, whenever a value falls outside them.
class Summary {
 public:
  static constexpr int kBins = 32;

  explicit Summary(DType dtype);

  // Returns the index of the first element that is NaN or infinite.
  std::optional<int64_t> add(const std::byte* data, int64_t count);
  // Call it after the last add().
  void finish();

  int64_t finite() const { return moments_.count(); }
  int64_t nans() const { return nans_; }
  int64_t infinities() const { return infinities_; }
  bool is_wide_integer() const { return is_wide_integer_; }  // which a double may round
  // These need a finite value. A long double holds any 64-bit integer.
  long double minimum() const { return is_wide_integer_ ? exact_range_[0] : minimum_; }
  long double maximum() const { return is_wide_integer_ ? exact_range_[1] : maximum_; }
  double mean() const { return moments_.mean(); }
  double deviation() const { return moments_.deviation(); }
  Histogram histogram() const;

 private:
  std::optional<int64_t> add_block(std::span<double> values);  // the start of a whole block
  void count_bytes(const std::byte* data, int64_t count);
  void cover(double low, double high);
  template <class Integer>
  void note_exact_range(const std::byte* data, int64_t count);

  DType dtype_;
  bool is_wide_integer_;
  Moments moments_;
  int64_t nans_ = 0;
  int64_t infinities_ = 0;
  double minimum_ = std::numeric_limits<double>::infinity();
  double maximum_ = -std::numeric_limits<double>::infinity();
  std::array<long double, 2> exact_range_{minimum_, maximum_};
  int exponent_;  // of the bins' width
  int64_t first_bin_ = 0;
  std::array<int64_t, kBins> bins_{};
  std::vector<int64_t> byte_counts_;  // for one-byte integers, from which finish() gets the rest
};

}  // namespace tdstore::core
