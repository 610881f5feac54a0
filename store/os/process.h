// This process and this machine.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

#include "store/os/faults.h"

namespace tdstore::os {

// Counts the forks between the first process and this one. Whatever was made under an earlier
// count belongs to an ancestor: its threads are gone and its mutexes may be held for good.
extern std::atomic<uint64_t> fork_count;

// The one mutex that a forked child may use: fork waits for it. Hold it briefly.
std::mutex& fork_mutex();

// A forked child closes these at once. The caller holds fork_mutex().
void close_on_fork(int descriptor, bool enabled);

int process_id();  // without a system call
int usable_cores();

int64_t wall_clock_us();
// How far the times of files can lag that clock.
int64_t file_clock_lag_us();
uint64_t entropy();
Machine this_machine();

}  // namespace tdstore::os
