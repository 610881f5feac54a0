// The count, mean and deviation of a stream of numbers.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace tdstore::core {

class Moments {
 public:
  // Takes in `count` more numbers. `squares` sums the squares of their distances from their own
  // mean. This is Chan, Golub and LeVeque's update, in which nothing cancels.
  void merge(int64_t count, long double mean, long double squares) {
    const long double step = mean - mean_;
    const long double share = static_cast<long double>(count) / (count_ + count);
    squares_ += squares + step * step * share * count_;
    mean_ += step * share;
    count_ += count;
  }

  int64_t count() const { return count_; }
  // These need at least one number. The deviation is that of the population, as NumPy's std is.
  double mean() const { return static_cast<double>(mean_); }
  double deviation() const {
    return static_cast<double>(std::sqrt(std::max<long double>(squares_, 0) / count_));
  }

 private:
  long double mean_ = 0;
  long double squares_ = 0;
  int64_t count_ = 0;
};

}  // namespace tdstore::core
