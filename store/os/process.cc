#include "store/os/process.h"

#include <pthread.h>
#include <sched.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <random>
#include <set>

#include "store/os/directory.h"

namespace tdstore::os {

std::atomic<uint64_t> fork_count{0};

namespace {

struct Process {
  std::mutex mutex;
  std::set<int> close_on_fork;
  int id = ::getpid();
};

Process& process() {
  // Never destroyed, because handles may be closed after static destructors have run.
  static auto* const instance = new Process;
  return *instance;
}

void enter_child() {
  Process& self = process();
  for (const int descriptor : self.close_on_fork) ::close(descriptor);
  self.close_on_fork.clear();
  self.id = ::getpid();
  ++fork_count;
  self.mutex.unlock();
}

[[maybe_unused]] const int kForkHandlers =
    ::pthread_atfork([] { process().mutex.lock(); }, [] { process().mutex.unlock(); }, enter_child);

}  // namespace

std::mutex& fork_mutex() { return process().mutex; }

void close_on_fork(int descriptor, bool enabled) {
  if (enabled) {
    process().close_on_fork.insert(descriptor);
  } else {
    process().close_on_fork.erase(descriptor);
  }
}

int process_id() { return process().id; }

int usable_cores() {
  cpu_set_t cores;
  return ::sched_getaffinity(0, sizeof(cores), &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

int64_t wall_clock_us() {
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::microseconds>(now).count();
}

int64_t file_clock_lag_us() {
  timespec tick{};
  ::clock_getres(CLOCK_REALTIME_COARSE, &tick);
  return 2 * tick.tv_nsec / 1000;
}

uint64_t entropy() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>()(source);
}

Machine this_machine() {
  Machine machine{.boot_id = std::string(36, '\0')};
  Directory::open("/proc/sys/kernel/random")
      .open_file("boot_id")
      .read(0, machine.boot_id.data(), std::ssize(machine.boot_id));
  struct stat info{};
  if (::stat("/proc/self/ns/pid", &info) == 0) machine.pid_namespace = info.st_ino;
  if (Faults* hook = faults.load()) hook->disguise(machine);
  return machine;
}

}  // namespace tdstore::os
