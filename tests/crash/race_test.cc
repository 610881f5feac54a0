// Writers act at the worst moments of a read, from inside the hook, so each race always happens.

#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "tests/crash/operations.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

constexpr const char* kCopy = "read: before copying";
constexpr const char* kCopyRow = "read: before copying a row";

constexpr const char* kUndoLog = "read: before the undo log";
constexpr const char* kScan = "scan: before copying";

// Leaves every row with a new first column and old others.
Operation half_an_update(int64_t first) {
  return op::killed({op::update(count_from(0, 8), first)}, "update: after a column");
}

// A full ring of 8, in which row `id` has the value id + 1 unless updated. Half is flushed.
class Race : public ::testing::Test {
 protected:
  Race() {
    space.run({op::open(Mode::create, 8), op::append(1, 4), op::flush(), op::append(5, 4)});
    reader = space.open(Mode::read);
    space.hook.on_call = [this](os::Call, std::string_view step) {
      if (script_.empty() || script_.front().first != step) return 0;
      const Operations operations = script_.front().second;
      script_.pop_front();
      space.run(operations);
      return 0;
    };
  }

  ~Race() override {
    space.hook.on_call = nullptr;
    EXPECT_TRUE(script_.empty()) << "the reader never came to " << script_.front().first;
  }

  // Runs when the reader next comes to `step`, after what was given earlier.
  void at(const std::string& step, const Operations& operations) {
    script_.emplace_back(step, operations);
  }

  // The values of the rows 0 to 3, or of whichever rows are then the oldest.
  Values read_oldest(std::string_view how) const {
    if (how == "take") return read_values(reader->take(count_from(0, 4)));
    if (how == "slice") return read_values(reader->slice({.stop = 4}));
    if (how == "get") return read_values(reader->get(count_from(0, 4)));
    const core::Batch sample = reader->sample(200);
    const Values ids = sampled_ids(sample);
    const Values values = read_values(sample);
    Values oldest(4);
    const int64_t tail = std::ranges::min(ids);
    for (size_t i = 0; i < ids.size(); ++i) {
      EXPECT_EQ(values[i], space.models.store.at(ids[i])) << "row " << ids[i];
      if (ids[i] < tail + 4) oldest[ids[i] - tail] = values[i];
    }
    return oldest;
  }

  Workspace space;
  std::optional<core::Store> reader;

 private:
  std::deque<std::pair<std::string, Operations>> script_;
};

class AnyRead : public Race, public ::testing::WithParamInterface<std::string> {};
class ReadByPosition : public AnyRead {};

TEST_P(ReadByPosition, MovesOnFromOverwrittenRows) {
  at(kCopy, {op::append(9, 3)});
  EXPECT_EQ(read_oldest(GetParam()), count_from(4, 4));
}

TEST_P(ReadByPosition, NeverShowsWhatADeadAppendLeft) {
  at(kCopy, {op::killed({op::append(100, 2)}, "append: after a column")});
  EXPECT_EQ(read_oldest(GetParam()), count_from(3, 4));
}

TEST_P(AnyRead, SeesPastAnUpdateThatStartsMeanwhile) {
  at(kCopy, {half_an_update(100)});
  EXPECT_EQ(read_oldest(GetParam()), count_from(1, 4));
}

TEST_P(AnyRead, SeesPastAnUpdateThatStartedEarlier) {
  space.run(half_an_update(100));
  at(kUndoLog, {});
  EXPECT_EQ(read_oldest(GetParam()), count_from(1, 4));
}

TEST_P(AnyRead, SurvivesARollbackAfterItsCopy) {
  at(kCopy, {half_an_update(100)});
  at(kUndoLog, {{"takes the lock", [](Workspace& taker) { (void)taker.handle->lock(); }}});
  EXPECT_EQ(read_oldest(GetParam()), count_from(1, 4));
}

TEST_P(AnyRead, StartsAgainIfTheUndoLogIsReusedUnderIt) {
  at(kCopy, {half_an_update(100)});
  // The first update makes the second one's record differ from the one that it replaces.
  at(kUndoLog, {op::update(count_from(0, 8), 200), op::flush(), op::update({7}, 300)});
  EXPECT_EQ(read_oldest(GetParam()), count_from(200, 4));
}

TEST_P(AnyRead, StartsAgainIfTheUndoLogWasEmptiedBeforeItLooked) {
  at(kCopy, {op::update(count_from(0, 8), 200), op::flush(), half_an_update(300)});
  EXPECT_EQ(read_oldest(GetParam()), count_from(200, 4));
}

TEST_F(Race, TakeChecksEachRowOfItsSecondAttempt) {
  at(kCopy, {op::append(9, 3)});
  at(kCopyRow, {op::append(12, 3)});
  EXPECT_EQ(read_oldest("take"), count_from(7, 4));
}

TEST_F(Race, SampleChecksEachRowThatItRedraws) {
  at(kCopy, {op::append(9, 8)});
  at(kCopy, {op::append(17, 8)});
  EXPECT_EQ(read_oldest("sample"), count_from(17, 4));
}

TEST_F(Race, GetReportsARowEvictedMeanwhile) {
  at(kCopy, {op::append(9, 1)});
  EXPECT_THROW(read_oldest("get"), EvictedError);
}

TEST_F(Race, ReadOnlySnapshotReportsLappedRows) {
  // Past the flushed rows, since only `tail` can give the others away.
  at(kScan, {op::append(9, 6)});
  const RowReport report = reader->snapshot(space.copy_path);
  EXPECT_EQ(report.dropped, (std::vector<IdRange>{{0, 6}}));
  const Model copy = observe(space.copy_path);
  EXPECT_EQ(copy.values, count_from(7, 2));
  EXPECT_EQ(copy.head, 8);
}

TEST_F(Race, ReadOnlySnapshotSeesPastUpdates) {
  at(kScan, {op::update({1, 6}, 100), half_an_update(200)});
  reader->snapshot(space.copy_path);
  EXPECT_EQ(observe(space.copy_path).values, count_from(1, 8));
}

TEST_F(Race, ReadOnlySnapshotFailsIfTheOldBytesAreGone) {
  at(kScan, {op::update({1, 6}, 100), op::flush()});
  EXPECT_THROW(reader->snapshot(space.copy_path), BusyError);
  EXPECT_EQ(observe(space.copy_path).kind, Model::Kind::nothing);
}

TEST_F(Race, WritableSnapshotHoldsWritersOff) {
  core::Store impatient = core::Store::open(space.store_path, Mode::read_write,
                                            {.lock_timeout = Seconds(0.01), .flush_interval = {}});
  const auto write = [&] {
    const TestRows rows({100});
    EXPECT_THROW(impatient.extend(rows.batch()), LockTimeout);
    EXPECT_THROW(impatient.update(Values{6}, rows.batch()), LockTimeout);
  };
  at(kScan, {{"another thread writes", [&](Workspace&) { std::thread(write).join(); }}});
  space.run(op::snapshot());
  EXPECT_EQ(observe(space.copy_path).values, count_from(1, 8));
}

// The flush leaves out of episodes.mdb the rows that an append takes meanwhile. If the power then
// fails before that append reaches the disk, they are back.
TEST(RaceWithAFlush, RowsThatAPowerLossBringsBackAreInTheirEpisodes) {
  constexpr int64_t kRows = 1 << 16;
  Workspace space(1);
  core::Store store = space.open(Mode::create, kRows);
  store.add_episode(TestRows::range(0, 10, 1).batch());
  store.add_episode(TestRows::range(10, kRows - 10, 1).batch());
  space.hook.on_call = [&](os::Call, std::string_view step) {
    if (step != "commit: before it is adopted") return 0;
    std::filesystem::copy(space.store_path, space.copy_path,
                          std::filesystem::copy_options::recursive);
    store.extend(TestRows::range(kRows, 15, 1).batch());
    return 0;
  };
  store.flush();
  space.hook.on_call = nullptr;
  const Path catalogue = ".tdstore/episodes.mdb";
  std::filesystem::copy(space.store_path / catalogue, space.copy_path / catalogue);

  const std::vector<Episode> episodes = core::Store::open(space.copy_path).episodes();
  ASSERT_EQ(episodes.size(), 2);
  EXPECT_EQ(episodes[0].length, 10);
  EXPECT_EQ(episodes[1].length, kRows - 10);
}

std::string name_of(const ::testing::TestParamInfo<std::string>& info) { return info.param; }

INSTANTIATE_TEST_SUITE_P(, AnyRead, ::testing::Values("sample", "take", "slice", "get"), name_of);
INSTANTIATE_TEST_SUITE_P(, ReadByPosition, ::testing::Values("sample", "take", "slice"), name_of);

}  // namespace
}  // namespace tdstore::testing
