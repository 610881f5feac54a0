// The quick form of the fuzzing: seeded mutations, without coverage feedback.

#include "tests/fuzz/parsers.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

TEST(Parsers, AcceptTheirSeedsAndSurviveMutations) {
  const std::vector<std::string> fragments{
      "-1",   "0",  "99999999999999999999", "4611686018427387904", "[]", "{}", "null", "\"",
      "\xff", "../"};
  std::mt19937_64 random(first_seed());
  for (const std::string& seed : parser_seeds()) {
    ASSERT_TRUE(run_parser(seed)) << ::testing::PrintToString(seed);
    for (int64_t trial = 0; trial < trials(1000); ++trial) {
      std::string input = seed;
      const size_t at = 1 + random() % (input.size() - 1);
      if (random() % 2 == 0) {
        input[at] = static_cast<char>(input[at] ^ (1 << random() % 8));
      } else {
        input.replace(at, random() % 4, fragments[random() % fragments.size()]);
      }
      ASSERT_NO_THROW(run_parser(input)) << ::testing::PrintToString(input);
    }
  }
}

}  // namespace
}  // namespace tdstore::testing
