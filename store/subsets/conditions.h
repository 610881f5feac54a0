// Testing conditions on a batch of rows, which may come from a store or from any file.
#pragma once

#include <span>

#include "tdstore/core/batch.h"
#include "tdstore/subset_options.h"

namespace tdstore::core {

// Throws ArgumentError for a condition that makes no sense, whatever the data.
void check_condition(const Condition& condition);

// The keys that the conditions test, each once.
Keys keys_of(std::span<const Condition> conditions);

// Conditions that have been made ready for the batches of one schema. Thread-safe.
class Conditions {
 public:
  // Throws ArgumentError, MissingKeyError, or SchemaError for a key that cannot be compared so.
  Conditions(const Schema& schema, std::span<const Condition> conditions);

  // `passes` has a flag for each row. This clears the flags of the rows that fail a condition.
  void test(const Batch& batch, std::span<uint8_t> passes) const;

 private:
  // If `lowest` is not above `highest`, a value passes if it is between them. Otherwise it passes
  // if it is among the operands, or with `is_negated` if it is not.
  struct Test {
    size_t entry = 0;
    bool is_negated = false;
    std::vector<std::string> texts{};    // sorted
    std::vector<long double> numbers{};  // sorted, without NaN
    bool has_nan = false;
    long double lowest = 1;
    long double highest = 0;
  };

  static Test prepare(const Schema& schema, const Condition& condition);
  static void test_text(const Test& test, const Batch& batch, std::span<uint8_t> passes);
  static void test_numbers(const Test& test, const Batch& batch, std::span<uint8_t> passes);

  std::vector<Test> tests_;
};

}  // namespace tdstore::core
