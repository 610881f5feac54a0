// The options of subsets and statistics, which the LibTorch API and the engine share.
#pragma once

#include <concepts>
#include <variant>

#include "tdstore/options.h"

namespace tdstore {

// What a key is compared with: a number, a bool or text.
struct Operand {
  template <std::signed_integral Number>
  Operand(Number number) : value(int64_t{number}) {}
  template <std::unsigned_integral Number>  // a bool is 0 or 1
  Operand(Number number) : value(uint64_t{number}) {}
  Operand(double number) : value(number) {}
  Operand(const char* text) : value(std::string(text)) {}
  Operand(std::string text) : value(std::move(text)) {}

  std::variant<int64_t, uint64_t, double, std::string> value;
};

// A test of a key that has one value in each row, such as {{"next", "reward"}, ">", 0} or
// {"task", "in", {"pick", "place"}}.
//
// Integers are compared exactly. A double is first rounded to the dtype of a float key, so a
// float32 that was written as 0.1 equals 0.1. NaN equals only NaN, and is neither less nor greater
// than anything.
struct Condition {
  Condition(Key tested, std::string how, Operand operand)
      : key(std::move(tested)), comparison(std::move(how)), operands{std::move(operand)} {}
  Condition(Key tested, std::string how, std::initializer_list<Operand> list)
      : key(std::move(tested)), comparison(std::move(how)), operands(list) {}
  Condition(Key tested, std::string how, std::vector<Operand> list)
      : key(std::move(tested)), comparison(std::move(how)), operands(std::move(list)) {}

  Key key;
  // "==", "!=", "<", "<=", ">", ">=", "in" or "not in". Text takes the four that need no order.
  std::string comparison;
  std::vector<Operand> operands;  // one, or any number for "in" and "not in"
};

namespace detail {
// One side of a split. The seed and an episode's id give that episode a number from 0 up to 1, and
// the side has the episodes whose numbers are from `start` up to `stop`.
struct SplitSide {
  uint64_t seed = 0;
  double start = 0;
  double stop = 1;
};
}  // namespace detail

// Which rows a subset has. A row must meet every option that is set.
struct SubsetOptions {
  std::vector<Condition> where{};
  // Keeps each episode that a flag or a call has ended, and whose last row meets these conditions.
  // To keep every such episode, pass std::vector<Condition>{}: bare braces leave the option unset.
  std::optional<std::vector<Condition>> last_step{};
  // Episode ids and row ids, as in {.episodes = std::vector<int64_t>{0, 5}}. They may include ids
  // that are evicted or not yet written.
  std::optional<std::vector<int64_t>> episodes{};
  std::optional<std::vector<int64_t>> ids{};
  // Keeps this many of the newest rows of the store or subset that it is taken from.
  std::optional<int64_t> newest{};
  std::optional<detail::SplitSide> side{};  // split() sets this
};

struct StatsOptions {
  Keys keys{};  // by default, every key that holds numbers
  // From 0 to 1. Each is named for its percentage: 0.01 is "q01", and 0.999 is "q99.9".
  std::vector<double> quantiles{0.01, 0.99};
  // These keys get figures for each index along one axis of a row, and not for each element. For
  // an image of shape [3, 96, 96], axis 0 gives three means. A negative axis counts from the end.
  std::map<Key, int64_t> channel_axis{};
};

}  // namespace tdstore
