// The robust mutex and the background thread: who wakes a sleeper, and which clock times it.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <latch>
#include <thread>
#include <vector>

#include "store/os/background.h"
#include "store/os/robust_mutex.h"

namespace {
std::atomic<time_t> wall_clock_lead = 0;
}  // namespace

// While the wall clock reads ahead of the kernel's, it seems to jump back after every reading.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" [[gnu::visibility("default")]] int clock_gettime(clockid_t clock,
                                                            timespec* time) noexcept {
  static const auto real =
      reinterpret_cast<int (*)(clockid_t, timespec*)>(::dlsym(RTLD_NEXT, "clock_gettime"));
  const int result = real(clock, time);
  if (clock == CLOCK_REALTIME) time->tv_sec += wall_clock_lead.load(std::memory_order_relaxed);
  return result;
}

namespace tdstore::testing {
namespace {

// A wait that nobody wakes still ends after this long, so a lost wake shows only as time.
constexpr Seconds kWaitSlice{0.05};

class WallClockJumpsBack : public ::testing::Test {
 protected:
  static constexpr time_t kJumpSeconds = 20;
  static constexpr Seconds kTooLong{kJumpSeconds / 2.0};

  void SetUp() override {
    const auto before = std::chrono::system_clock::now();
    wall_clock_lead = kJumpSeconds;
    ASSERT_GT(std::chrono::system_clock::now() - before, kTooLong);
  }
  void TearDown() override { wall_clock_lead = 0; }
};

TEST_F(WallClockJumpsBack, ALockStillTimesOut) {
  os::RobustMutex mutex;
  mutex.reset();
  ASSERT_TRUE(mutex.try_lock());
  std::jthread([&] {
    const os::Deadline deadline(Seconds(0.12));
    EXPECT_FALSE(mutex.lock(deadline));
    EXPECT_GE(deadline.elapsed(), Seconds(0.12));
    EXPECT_LT(deadline.elapsed(), kTooLong);
  }).join();
  EXPECT_TRUE(mutex.unlock());
}

TEST_F(WallClockJumpsBack, ABackgroundJobStillRuns) {
  std::atomic<int> runs = 0;
  os::Background background;
  const os::Deadline deadline(kTooLong);
  background.start(Seconds(0.01), [&] { ++runs; });
  while (runs < 3 && deadline.pause()) {
  }
  EXPECT_GE(runs, 3);
  EXPECT_GE(deadline.elapsed(), Seconds(0.03));
}

// The shortest of several trials, since a busy machine can hold up any one of them.
template <class Trial>
Seconds shortest_of(const Trial& trial) {
  Seconds shortest = Seconds::max();
  for (int count = 0; count < 50 && shortest > kWaitSlice / 2; ++count)
    shortest = std::min(shortest, trial());
  return shortest;
}

TEST(RobustMutex, AnUnlockWakesEverySleeperInTurn) {
  os::RobustMutex mutex;
  mutex.reset();
  const Seconds taken = shortest_of([&] {
    constexpr int kSleepers = 3;
    EXPECT_TRUE(mutex.try_lock());
    const os::Deadline deadline(Seconds(60));
    std::latch started(kSleepers);
    std::vector<std::jthread> sleepers(kSleepers);
    for (std::jthread& sleeper : sleepers) {
      sleeper = std::jthread([&] {
        started.count_down();
        EXPECT_TRUE(mutex.lock(deadline) && mutex.unlock());
      });
    }
    started.wait();
    std::this_thread::sleep_for(kWaitSlice / 10);
    mutex.unlock();
    sleepers.clear();
    return deadline.elapsed();
  });
  EXPECT_LT(taken, kWaitSlice);
}

TEST(RobustMutex, TheDeathOfItsOwnerWakesASleeper) {
  void* shared = ::mmap(nullptr, sizeof(os::RobustMutex), PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  os::RobustMutex& mutex = *new (shared) os::RobustMutex;
  mutex.reset();
  const Seconds taken = shortest_of([&] {
    const pid_t owner = ::fork();
    if (owner == 0) {
      if (mutex.try_lock()) ::raise(SIGSTOP);
      std::this_thread::sleep_for(kWaitSlice / 10);
      ::raise(SIGKILL);
    }
    int status = 0;
    ::waitpid(owner, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) return Seconds::max();
    ::kill(owner, SIGCONT);
    const os::Deadline deadline(Seconds(5));
    const bool is_taken = mutex.lock(deadline) && mutex.unlock();
    const Seconds elapsed = deadline.elapsed();
    ::waitpid(owner, &status, 0);
    return is_taken ? elapsed : Seconds::max();
  });
  EXPECT_LT(taken, kWaitSlice);
  ::munmap(shared, sizeof(os::RobustMutex));
}

}  // namespace
}  // namespace tdstore::testing
