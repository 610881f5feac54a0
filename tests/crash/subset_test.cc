// A live subset beside an updater that is stopped, and then killed, at each of its steps.

#include "tdstore/core/subset.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>

#include "tests/crash/operations.h"
#include "tests/crash/trial.h"

namespace tdstore::testing {
namespace {

// A flushed ring of 8 that has wrapped, in which row `id` has the value id + 1.
const Operations& wrapped_ring_of_eight() {
  static const Operations operations{op::open(Mode::create, 8), op::append(1, 8), op::append(9, 2),
                                     op::flush()};
  return operations;
}

core::Subset large_values(const core::Store& store) {
  return core::Subset(store, {{.where = {{"value", ">=", 7}}}});
}

void expect_agreement(const core::Subset& subset) {
  Values wanted = values_of(subset.store());
  std::erase_if(wanted, [](int64_t value) { return value < 7; });
  EXPECT_EQ(values_of(subset.slice({})), wanted);
  EXPECT_EQ(subset.size(), std::ssize(wanted));
}

// The parameter is how often the update repeats its ids. A long update does not fit in the row log.
class SubsetBesideAnUpdater : public ::testing::TestWithParam<int> {};

TEST_P(SubsetBesideAnUpdater, StaysRightAtEveryStep) {
  Values ids;
  Values values;
  for (int i = 0; i < GetParam(); ++i) {
    ids.insert(ids.end(), {3, 8});  // one row joins the subset, and one leaves it
    values.insert(values.end(), {50, 1});
  }
  int deaths_after_it_showed = 0;
  int step = 1;
  for (;; ++step) {
    SCOPED_TRACE(step);
    Workspace space;
    space.run(wrapped_ring_of_eight());
    const core::Store reader = core::Store::open(space.store_path);
    // One looks at every chance, and each of the others at only one.
    const std::array subsets{large_values(reader), large_values(reader), large_values(reader),
                             large_values(*space.handle)};
    std::ranges::for_each(subsets, expect_agreement);

    const pid_t updater = start_child([&] {
      core::Store store =
          core::Store::open(space.store_path, Mode::read_write, {.flush_interval = {}});
      space.hook.on_call = [calls = 0, step](os::Call /*call*/, std::string_view /*name*/) mutable {
        if (++calls == step) std::raise(SIGSTOP);
        return 0;
      };
      store.update(ids, TestRows(values).batch_update());
      space.hook.on_call = nullptr;
    });
    int status = 0;
    ASSERT_EQ(::waitpid(updater, &status, WUNTRACED), updater);
    expect_agreement(subsets[0]);
    expect_agreement(subsets[1]);
    if (!WIFSTOPPED(status)) {
      ASSERT_EQ(status, 0);
      EXPECT_EQ(subsets[0].ids(), (Values{3, 6, 7, 9}));
      break;
    }
    ::kill(updater, SIGKILL);
    ASSERT_TRUE(was_killed(updater));
    expect_agreement(subsets[0]);
    deaths_after_it_showed += static_cast<int>(subsets[0].ids().front() == 3);

    space.handle->extend(TestRows::range(11, 1).batch());  // rolls an unfinished update back
    expect_agreement(subsets[0]);
    expect_agreement(subsets[2]);
    space.handle->update(Values{4, 6}, TestRows({60, 2}).batch_update());
    std::ranges::for_each(subsets, expect_agreement);
  }
  EXPECT_GT(deaths_after_it_showed, 0);
  EXPECT_GT(step, deaths_after_it_showed + 5);
}

INSTANTIATE_TEST_SUITE_P(Lengths, SubsetBesideAnUpdater, ::testing::Values(1, 1500));

TEST(SubsetRace, ARowThatIsUpdatedDuringABatchComesAsItWasChosen) {
  Workspace space;
  space.run(wrapped_ring_of_eight());
  const core::Store reader = core::Store::open(space.store_path);
  const core::Subset subset = large_values(reader);
  for (const bool flushes : {false, true}) {
    const Values before = values_of(subset.slice({}));
    bool has_updated = false;
    space.hook.on_call = [&](os::Call /*call*/, std::string_view name) {
      if (name != "read: before copying" || std::exchange(has_updated, true)) return 0;
      space.handle->update(Values{flushes ? 8 : 9}, TestRows({1}).batch_update());
      if (flushes) space.handle->flush();  // so the old bytes are gone, and the read starts again
      return 0;
    };
    EXPECT_EQ(values_of(subset.slice({})), flushes ? (Values{7, 8}) : before);
    EXPECT_TRUE(has_updated);
    space.hook.on_call = nullptr;
  }
}

TEST(SubsetRace, ALongScanBesideAnUpdaterDoesNotReadTheUndoLogOverAndOver) {
  constexpr int64_t kRows = 400'000;
  constexpr int64_t kWideBytes = 1;
  Workspace space;
  core::Store store = core::Store::open(space.store_path, Mode::create, {.flush_interval = {}});
  store.extend(TestRows(Values(kRows, 1), kWideBytes).batch());
  const core::Subset subset = large_values(store);
  Values updated;
  int64_t reads = 0;
  space.hook.on_call = [&](os::Call call, std::string_view name) {
    reads += static_cast<int64_t>(call == os::Call::read && name.ends_with("undo"));
    if (name != "read: before copying") return 0;
    const int64_t id = updated.emplace_back(std::ssize(updated) * 77'777 % kRows);
    store.update(Values{id}, TestRows({7}, kWideBytes).batch_update());
    return 0;
  };
  EXPECT_GT(subset.size(), 90);
  space.hook.on_call = nullptr;
  EXPECT_LT(reads, 20 * std::ssize(updated));
  std::ranges::sort(updated);
  EXPECT_EQ(subset.ids(), updated);
}

// The reader recovers the copy in its own memory, and then a writer comes and does so for good.
TEST(SubsetRace, FollowsARecoveryAndTheIdsThatAreGivenOutAgain) {
  Workspace space;
  space.run({op::open(Mode::create), op::append(1, 8), op::flush(), op::update({0}, 70),
             op::append(9, 2)});
  const Path copy = space.store_path.string() + "-copy";
  std::filesystem::copy(space.store_path, copy, std::filesystem::copy_options::recursive);
  const core::Store reader = core::Store::open(copy);
  const core::Subset subset = large_values(reader);
  expect_agreement(subset);
  core::Store writer = core::Store::open(copy, Mode::read_write);
  ASSERT_TRUE(writer.recovery());
  writer.extend(TestRows({1, 80}).batch());
  writer.update(Values{1}, TestRows({90}).batch_update());
  expect_agreement(subset);
  EXPECT_EQ(subset.ids(), (Values{1, 6, 7, 9}));
}

}  // namespace
}  // namespace tdstore::testing
