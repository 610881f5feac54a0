#include "store/subsets/conditions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <tuple>

#include "format/shape.h"
#include "format/text.h"
#include "store/schema/cast.h"
#include "store/schema/numbers.h"

namespace tdstore::core {
namespace {

// So every 64-bit integer and every double is a long double, and comparing those is exact.
static_assert(std::numeric_limits<long double>::digits >= 64);

bool takes_a_list(std::string_view comparison) {
  return comparison == "in" || comparison == "not in";
}

bool needs_an_order(std::string_view comparison) {
  return comparison == "<" || comparison == "<=" || comparison == ">" || comparison == ">=";
}

size_t entry_of(const Schema& schema, const Key& key) {
  int32_t at = 0;
  for (const std::string& name : key.names) {
    const auto child = std::find_if(schema.begin() + at + 1, schema.end(), [&](const Entry& entry) {
      return entry.parent == at && entry.name == name;
    });
    if (child == schema.end())
      fail<MissingKeyError>("a condition names the key {}, which the rows lack", quote_key(key));
    at = static_cast<int32_t>(child - schema.begin());
  }
  return at;
}

void check_has_one_value(const Entry& entry, const Key& key) {
  const auto refuse = [&](std::string_view what) {
    fail<SchemaError>(
        "a condition needs a key with one value in each row, but {} {}; store the number that you "
        "want to test under a key of its own",
        quote_key(key), what);
  };
  if (entry.is_group) refuse("is a group of keys");
  if (entry.kind == Entry::Kind::ragged) refuse("is ragged");
  if (format::byte_size(DType::uint8, entry.shape) != 1)
    refuse(fmt::format("has the shape {}", shape_text(entry.shape)));
  if (entry.kind == Entry::Kind::dense && !is_real(entry.dtype))
    refuse(fmt::format("holds {}, which is not one real number", dtype_name(entry.dtype)));
}

// What a write of `number` would have stored in a float key. A number that would overflow, or
// become zero, stays as it is.
double as_stored(double number, DType dtype) {
  std::array<std::byte, sizeof(double)> element alignas(double){};
  if (!is_float(dtype) || cast(DType::float64, &number, dtype, element.data(), 1)) return number;
  double stored = 0;
  to_doubles(dtype, element.data(), {&stored, 1});
  return stored == 0 ? number : stored;
}

long double number_of(const Operand& operand, const Entry& entry, const Key& key) {
  if (const auto* text = std::get_if<std::string>(&operand.value)) {
    fail<SchemaError>("{} holds {}, so it cannot be compared with the text {}; give a number",
                      quote_key(key), dtype_name(entry.dtype), quote(*text));
  }
  if (const auto* real = std::get_if<double>(&operand.value)) return as_stored(*real, entry.dtype);
  if (const auto* whole = std::get_if<int64_t>(&operand.value)) return *whole;
  return std::get<uint64_t>(operand.value);
}

template <class Element, class Passes>
void test_each(const std::byte* data, std::span<uint8_t> flags, const Passes& passes) {
  for (size_t row = 0; row < flags.size(); ++row) {
    Element value;
    std::memcpy(&value, data + row * sizeof(value), sizeof(value));
    flags[row] &= passes(static_cast<long double>(value)) ? 0xFF : 0;
  }
}

template <class Passes>
void test_column(DType dtype, const std::byte* data, std::span<uint8_t> flags,
                 const Passes& passes) {
  if (dtype == DType::int64) return test_each<int64_t>(data, flags, passes);
  if (dtype == DType::uint64) return test_each<uint64_t>(data, flags, passes);
  std::array<double, 1024> block;  // NOLINT(*-member-init)
  for (size_t first = 0; first < flags.size(); first += block.size()) {
    const size_t count = std::min(block.size(), flags.size() - first);
    to_doubles(dtype, data + first * dtype_size(dtype), {block.data(), count});
    test_each<double>(reinterpret_cast<const std::byte*>(block.data()), flags.subspan(first, count),
                      passes);
  }
}

}  // namespace

void check_condition(const Condition& condition) {
  const std::string& comparison = condition.comparison;
  if (condition.key.names.empty()) fail<ArgumentError>("a condition needs a key, but has none");
  if (takes_a_list(comparison)) return;
  if (comparison != "==" && comparison != "!=" && !needs_an_order(comparison)) {
    fail<ArgumentError>(
        "the condition on {} has the comparison {}; use ==, !=, <, <=, >, >=, in or not in",
        quote_key(condition.key), quote(comparison));
  }
  if (condition.operands.size() != 1) {
    fail<ArgumentError>("{} compares {} with one value, but got {}; \"in\" takes a list",
                        comparison, quote_key(condition.key), condition.operands.size());
  }
  const auto* real = std::get_if<double>(&condition.operands[0].value);
  if (needs_an_order(comparison) && real != nullptr && std::isnan(*real)) {
    fail<ArgumentError>("no value of {} is {} NaN; use == or != to test for NaN",
                        quote_key(condition.key), comparison);
  }
}

Keys keys_of(std::span<const Condition> conditions) {
  Keys keys;
  for (const Condition& condition : conditions) keys.push_back(condition.key);
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  return keys;
}

Conditions::Conditions(const Schema& schema, std::span<const Condition> conditions) {
  for (const Condition& condition : conditions) tests_.push_back(prepare(schema, condition));
}

Conditions::Test Conditions::prepare(const Schema& schema, const Condition& condition) {
  constexpr long double kInfinity = std::numeric_limits<long double>::infinity();
  check_condition(condition);
  const auto& [key, comparison, operands] = condition;
  Test test{entry_of(schema, key), comparison == "!=" || comparison == "not in"};
  const Entry& entry = schema[test.entry];
  check_has_one_value(entry, key);

  if (entry.kind == Entry::Kind::value) {
    if (needs_an_order(comparison)) {
      fail<SchemaError>("{} holds text, which has no order; compare it with ==, !=, in or not in",
                        quote_key(key));
    }
    for (const Operand& operand : operands) {
      const auto* text = std::get_if<std::string>(&operand.value);
      if (text == nullptr) {
        fail<SchemaError>("{} holds text, so it cannot be compared with a number; give a string",
                          quote_key(key));
      }
      test.texts.push_back('s' + *text);  // as a batch holds it
    }
    std::ranges::sort(test.texts);
  } else if (needs_an_order(comparison)) {
    const long double bound = number_of(operands[0], entry, key);
    const bool is_less = comparison[0] == '<';
    const long double far_end = is_less ? -kInfinity : kInfinity;
    const bool is_strict = comparison.size() == 1;
    if (is_strict && bound == far_end) return test;  // nothing passes
    // The long double next to zero is a denormal, which is slow to compare with.
    const long double next =
        bound == 0 ? std::copysign(0x1p-2000L, far_end) : std::nextafter(bound, far_end);
    const long double near_end = is_strict ? next : bound;
    std::tie(test.lowest, test.highest) = std::minmax(near_end, far_end);
  } else {
    for (const Operand& operand : operands) {
      const long double number = number_of(operand, entry, key);
      test.has_nan |= std::isnan(number);
      if (!std::isnan(number)) test.numbers.push_back(number);
    }
    std::ranges::sort(test.numbers);
  }
  return test;
}

void Conditions::test_text(const Test& test, const Batch& batch, std::span<uint8_t> passes) {
  const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[test.entry].get());
  const auto* next = reinterpret_cast<const char*>(batch.columns[test.entry].get());
  for (size_t row = 0; row < passes.size(); next += sizes[row++]) {
    const std::string_view piece(next, sizes[row]);
    if (std::binary_search(test.texts.begin(), test.texts.end(), piece) == test.is_negated)
      passes[row] = 0;
  }
}

void Conditions::test_numbers(const Test& test, const Batch& batch, std::span<uint8_t> passes) {
  const DType dtype = (*batch.schema)[test.entry].dtype;
  const std::byte* data = batch.columns[test.entry].get();
  if (test.lowest <= test.highest) {
    test_column(dtype, data, passes,
                [lowest = test.lowest, highest = test.highest](long double value) {
                  return value >= lowest && value <= highest;
                });
    return;
  }
  test_column(dtype, data, passes, [&](long double value) {
    return (std::isnan(value) ? test.has_nan : std::ranges::binary_search(test.numbers, value)) !=
           test.is_negated;
  });
}

void Conditions::test(const Batch& batch, std::span<uint8_t> passes) const {
  if (passes.empty()) return;
  for (const Test& test : tests_) {
    const bool is_text = (*batch.schema)[test.entry].kind == Entry::Kind::value;
    (is_text ? test_text : test_numbers)(test, batch, passes);
  }
}

}  // namespace tdstore::core
