// A claim tells a successor exactly whether a killed process's append happened.

#include <gtest/gtest.h>

#include "tests/crash/operations.h"

namespace tdstore::testing {
namespace {

TEST(Claim, HasIdsOnlyIfItsAppendHappened) {
  const Operation claim{"claim", [](Workspace& space) { space.handle->claim(); }};
  for (const std::string step :
       {"append: before the rows", "append: after the marks", "append: before unlocking"}) {
    for (const int64_t others : {1, 2, 4}) {
      Workspace space;
      space.run({op::open(Mode::create, 4), op::append(0, 1)});
      space.run(op::killed({claim, op::append(1, 1)}));
      EXPECT_EQ(space.handle->claimed_ids(), (IdRange{1, 2}));
      space.run(op::killed({claim, op::append(2, 2)}, step));
      const IdRange expected = step == "append: before unlocking" ? IdRange{2, 4} : IdRange{};
      EXPECT_EQ(space.handle->claimed_ids(), expected) << step;
      // Other writers take the ids, or die trying, and then lap the ring.
      space.run(op::killed({op::append(2, others)}, "append: after the marks"));
      for (int laps = 0; laps < 5; ++laps) {
        space.run(op::append(2, others));
        EXPECT_EQ(space.handle->claimed_ids(), expected) << step << ", " << others;
      }
    }
  }
}

TEST(Claim, CoversOneAppend) {
  Workspace space;
  space.run({op::open(Mode::create, 4), op::append(0, 1)});
  space.handle->claim();
  space.run({op::append(1, 1), op::append(2, 1)});
  EXPECT_EQ(space.handle->claimed_ids(), (IdRange{1, 2}));
}

}  // namespace
}  // namespace tdstore::testing
