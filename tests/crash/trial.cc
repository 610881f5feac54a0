#include "tests/crash/trial.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "tests/support/require.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

// A trial takes milliseconds, so only a hang reaches this.
constexpr unsigned kHangSeconds = 120;
constexpr int kMostFailures = 3;

std::string last_words;

void say_last_words(int signal) {
  [[maybe_unused]] const ssize_t written =
      ::write(STDERR_FILENO, last_words.data(), last_words.size());
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// The trials make a million syncs, which no kill can tell from none. Set TMPDIR to use a disk.
[[maybe_unused]] const bool kUsesMemory =
    ::access("/dev/shm", W_OK) == 0 && ::setenv("TMPDIR", "/dev/shm", 0) == 0;

}  // namespace

bool run_trial(const std::string& label, const std::function<void()>& trial) {
  last_words = "crashed or hung: " + label + "\n";
  for (const int signal : {SIGALRM, SIGSEGV, SIGBUS, SIGFPE, SIGABRT})
    std::signal(signal, say_last_words);
  ::alarm(kHangSeconds);
  bool passed = false;
  try {
    trial();
    passed = true;
  } catch (const std::exception& error) {
    ADD_FAILURE() << label << ": " << error.what();
  }
  ::alarm(0);
  return passed;
}

void run_seeds(int64_t count, const std::function<void(Random&)>& trial) {
  int64_t done = 0;
  int failures = 0;
  for (; done < count && failures < kMostFailures; ++done) {
    const uint64_t seed = first_seed() + done;
    Random random(seed);
    if (!run_trial(fmt::format("TDSTORE_SEED={}", seed), [&] { trial(random); })) ++failures;
  }
  fmt::print("{} trials from seed {}, {} failed\n", done, first_seed(), failures);
}

pid_t start_child(const std::function<void()>& work) {
  const pid_t child = ::fork();
  require(child >= 0, "cannot fork: errno {}", errno);
  if (child > 0) return child;
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  try {
    work();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "in a child: %s\n", error.what());
    ::_exit(1);
  }
  ::_exit(0);
}

void kill_after(int64_t microseconds) {
  sigevent event{};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGKILL;
  timer_t timer{};
  const itimerspec when{.it_value = {.tv_nsec = microseconds * 1000}};
  require(::timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 &&
              ::timer_settime(timer, 0, &when, nullptr) == 0,
          "cannot set a timer: errno {}", errno);
}

bool has_ended(pid_t child) {
  siginfo_t info{};
  return ::waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid != 0;
}

bool was_killed(pid_t child) {
  int status = 0;
  require(::waitpid(child, &status, 0) == child, "cannot wait: errno {}", errno);
  const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  require(killed || status == 0, "a child failed with wait status {}", status);
  return killed;
}

std::shared_ptr<void> shared_bytes(size_t size) {
  void* bytes = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(bytes != MAP_FAILED, "cannot map: errno {}", errno);
  return {bytes, [size](void* mapped) { ::munmap(mapped, size); }};
}

}  // namespace tdstore::testing
