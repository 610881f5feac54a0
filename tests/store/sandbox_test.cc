// Kernels and sandboxes that lack the system calls which only make things faster.

#include <gtest/gtest.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include <array>
#include <thread>

#include "tests/support/rows.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

// For this thread, and those that it starts.
bool refuse_system_call(uint32_t number, uint32_t error) {
  std::array<sock_filter, 4> steps{{BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | error),
                                    BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)}};
  const sock_fprog program{steps.size(), steps.data()};
  return ::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
         ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0;
}

void write_and_close(const Path& path) {
  core::Store store = core::Store::open(path, Mode::create, {.flush_interval = {}});
  store.extend(TestRows::range(0, 5).batch());
  store.close();
}

TEST(Sandbox, AStoreWorksWithoutRangeSyncsOrReservations) {
  const std::array<std::pair<uint32_t, uint32_t>, 4> refusals{{{SYS_sync_file_range, ENOSYS},
                                                               {SYS_sync_file_range, EPERM},
                                                               {SYS_fallocate, ENOSYS},
                                                               {SYS_fallocate, 524}}};
  for (const auto& refusal : refusals) {
    const Scratch scratch;
    std::jthread([&] {
      if (!refuse_system_call(refusal.first, refusal.second)) GTEST_SKIP() << "no seccomp";
      EXPECT_NO_THROW(write_and_close(scratch / "store"));
      EXPECT_EQ(values_of(core::Store::open(scratch / "store")), count_from(0, 5));
    }).join();
  }
}

TEST(Sandbox, AWriteErrorThatARangeSyncConsumesIsReported) {
  const Scratch scratch;
  std::jthread([&] {
    if (!refuse_system_call(SYS_sync_file_range, EIO)) GTEST_SKIP() << "no seccomp";
    EXPECT_THROW(write_and_close(scratch / "store"), IoError);
  }).join();
}

}  // namespace
}  // namespace tdstore::testing
