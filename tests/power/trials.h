// The kinds of trial. Each follows from its seed, and throws if a promise is broken.
#pragma once

#include <array>
#include <cstdint>

#include "tests/model/workspace.h"
#include "tests/power/computer.h"

namespace tdstore::testing {

// Many rows to a sector, rows across sectors, and batches large enough to go through pwrite.
inline constexpr std::array<int64_t, 4> kRowWidths{40, kMappedBytes, 1100, kEncodedBytes};
inline constexpr int64_t kLargestCapacity = 80;

struct Tally {
  int64_t losses = 0;  // of power, or copies made
  int64_t losses_in_recovery = 0;
  int64_t jobs_cut_short = 0;  // by a kill or a failed call, with the power still on
  int64_t recoveries_that_kept_rows = 0;
  int64_t recoveries_that_dropped_rows = 0;
  int64_t old_kept = 0;  // by an interrupted replacement
  int64_t new_kept = 0;
};

struct Trial {
  uint64_t seed;
  Tally& tally;
  bool has_mishaps = false;  // kills and failed calls before the power fails
  IgnoredSyncs ignored_syncs{};
};

// Random operations on one store, through several power losses.
void run_workload(const Trial& trial);

// The stages of a pipeline take random turns, through several power losses, and then run to the
// end.
void run_pipeline(const Trial& trial);
// One path is written again and again, through several power losses.
void run_saves(const Trial& trial);
void run_snapshots(const Trial& trial);

// A store's folder is copied file by file, between and inside random operations.
void run_copy(const Trial& trial);

}  // namespace tdstore::testing
