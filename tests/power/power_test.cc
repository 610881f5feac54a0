// TDSTORE_TRIALS is the number of power losses that the two workload tests simulate together. The
// other tests add a share of that. TDSTORE_SEED starts at the seed that a failure printed.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "format/file_names.h"
#include "format/store_files.h"
#include "tests/power/trials.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

using Run = void (*)(const Trial&);

// Never so few that a test could miss the outcomes that it must have seen. Seed 0 is known to have
// them early, and any other needs a margin.
int64_t share(int64_t percent) {
  return std::max<int64_t>(trials(600) * percent / 100, first_seed() == 0 ? 100 : 500);
}

// Empty if every promise held.
std::string violation(Run run, const Trial& trial) {
  try {
    run(trial);
    return {};
  } catch (const std::exception& error) {
    return error.what();
  }
}

Tally simulate(Run run, int64_t losses, bool has_mishaps) {
  Tally tally;
  for (uint64_t seed = first_seed(); tally.losses < losses; ++seed) {
    if (const std::string found = violation(run, {seed, tally, has_mishaps}); !found.empty()) {
      ADD_FAILURE() << "TDSTORE_SEED=" << seed << ": " << found;
      break;
    }
  }
  fmt::print("{} {}", tally.losses, run == run_copy ? "copies" : "power losses");
  for (const auto& [count, what] : {std::pair{tally.losses_in_recovery, "in a recovery"},
                                    {tally.jobs_cut_short, "earlier kills and failures"},
                                    {tally.recoveries_that_kept_rows, "recoveries kept rows"},
                                    {tally.recoveries_that_dropped_rows, "dropped rows"},
                                    {tally.old_kept, "interruptions left an older version"},
                                    {tally.new_kept, "the new one"}}) {
    if (count > 0) fmt::print(", {} {}", count, what);
  }
  fmt::print("\n");
  return tally;
}

TEST(PowerLoss, KeepsFlushedRowsAndShowsOnlyWholeOnes) {
  const Tally tally = simulate(run_workload, share(40), false);
  EXPECT_GT(tally.losses_in_recovery, 0);
  EXPECT_GT(tally.recoveries_that_kept_rows, 0);
  EXPECT_GT(tally.recoveries_that_dropped_rows, 0);
}

TEST(PowerLoss, KeepsFlushedRowsAfterWritersWereKilledOrFailed) {
  EXPECT_GT(simulate(run_workload, share(60), true).jobs_cut_short, 0);
}

TEST(PowerLoss, LetsAPipelineRunToItsEnd) {
  const Tally tally = simulate(run_pipeline, share(20), false);
  EXPECT_GT(tally.losses_in_recovery, 0);
  EXPECT_GT(tally.recoveries_that_kept_rows, 0);
}

TEST(PowerLoss, LeavesTheOldSaveOrTheNewOne) {
  const Tally tally = simulate(run_saves, share(30), true);
  EXPECT_GT(tally.old_kept, 0);
  EXPECT_GT(tally.new_kept, 0);
}

TEST(PowerLoss, LeavesTheOldSnapshotOrTheNewOne) {
  const Tally tally = simulate(run_snapshots, share(10), true);
  EXPECT_GT(tally.old_kept, 0);
  EXPECT_GT(tally.new_kept, 0);
}

TEST(CopyInUse, OpensAndShowsOnlyWholeRows) {
  const Tally tally = simulate(run_copy, share(30), false);
  EXPECT_GT(tally.recoveries_that_kept_rows, 0);
  EXPECT_GT(tally.recoveries_that_dropped_rows, 0);
}

struct MissingSync {
  const char* name;
  Run run;
  const char* part;  // of the files' names, or null for the directories
};

void PrintTo(const MissingSync& missing, std::ostream* out) { *out << missing.name; }

class Sensitivity : public ::testing::TestWithParam<MissingSync> {};

TEST_P(Sensitivity, FindsAViolationWhenTheDiskIgnoresSyncs) {
  constexpr uint64_t kMostTrials = 60;
  const MissingSync& missing = GetParam();
  const IgnoredSyncs ignored = [&](std::string_view path, bool is_directory) {
    return missing.part == nullptr ? is_directory
                                   : path.substr(path.rfind('/')).find(missing.part) != path.npos;
  };
  Tally tally;
  for (uint64_t seed = first_seed(); seed < first_seed() + kMostTrials; ++seed) {
    const std::string found = violation(missing.run, {seed, tally, false, ignored});
    if (found.empty()) continue;
    fmt::print("after {} power losses: {}\n", tally.losses, found.substr(0, found.find('\n')));
    EXPECT_EQ(violation(missing.run, {seed, tally}), "") << "a sound disk fails seed " << seed;
    return;
  }
  FAIL() << "nothing was noticed in " << tally.losses << " power losses";
}

INSTANTIATE_TEST_SUITE_P(
    PowerLoss, Sensitivity,
    ::testing::Values(MissingSync{"columns", run_workload, format::kTensorSuffix},
                      MissingSync{"checksums", run_workload, format::kChecksumsFile},
                      MissingSync{"links", run_workload, format::kLinksFile},
                      MissingSync{"hidden", run_workload, format::kHiddenFile},
                      MissingSync{"fills", run_pipeline, "filled"},
                      MissingSync{"late_segments", run_pipeline, "segment."},
                      MissingSync{"segments", run_workload, "segment."},
                      MissingSync{"references", run_workload, "references."},
                      MissingSync{"commit", run_workload, format::kCommitFile},
                      MissingSync{"undo", run_workload, format::kUndoFile},
                      MissingSync{"directories", run_workload, nullptr},
                      MissingSync{"saved_tensors", run_saves, format::kTensorSuffix},
                      MissingSync{"saved_directories", run_saves, nullptr}),
    ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tdstore::testing
