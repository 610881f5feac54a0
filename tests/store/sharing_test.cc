// Threads at full speed, which Python's tests cannot reach, and the places that cannot share.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "store/os/faults.h"
#include "tests/support/rows.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

using core::Store;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <class Work>
std::vector<std::jthread> start(int threads, const Work& work) {
  std::vector<std::jthread> started;
  started.reserve(threads);
  for (int i = 0; i < threads; ++i) started.emplace_back(work, i);
  return started;
}

TEST(Sharing, FourWritersAndTwoReadersOnASmallRingSeeNoTornRow) {
  const Scratch scratch;
  Store store = Store::open(scratch / "store", Mode::create,
                            {.capacity = 64, .flush_interval = Seconds(0.01)});
  store.extend(TestRows::range(0, 64).batch());
  const auto writers = start(4, [&](const std::stop_token& stop, int writer) {
    const TestRows rows = TestRows::range(writer * 100, 1 + writer * 7);
    while (!stop.stop_requested()) store.extend(rows.batch());
  });
  start(2, [&](int /*reader*/) {
    const Store reader = Store::open(store.path());
    for (int i = 0; i < 300 || reader.write_count() < 20'000; ++i) {
      ASSERT_EQ(values_of(store.sample(64)).size(), 64);
      ASSERT_EQ(values_of(reader.take(std::array<int64_t, 3>{0, -1, 20})).size(), 3);
      ASSERT_GE(values_of(reader.slice({})).size(), 42);
      ASSERT_THAT(reader.priorities(), ::testing::Each(1));
    }
  });
}

TEST(Sharing, AGrowingStoreHoldsEachRowOnce) {
  const Scratch scratch;
  start(4, [&](int writer) {
    Store store = Store::open(scratch / "store", Mode::append);
    const TestRows rows = TestRows::range(writer * 2000, 2000);
    for (int i = 0; i < 2000; ++i) store.add(rows.row(i));
  });
  std::vector<int64_t> values = values_of(Store::open(scratch / "store"));
  std::ranges::sort(values);
  EXPECT_EQ(values, count_from(0, 8000));
}

TEST(Sharing, UpdatesAreAtomicBesideFlushesVerifiesAndSnapshots) {
  const Scratch scratch;
  Store store = Store::open(scratch / "store", Mode::create, {.flush_interval = Seconds(0.005)});
  const auto all = [](int64_t value) { return TestRows(std::vector<int64_t>(30, value)); };
  store.extend(all(0).batch());
  const auto updaters = start(2, [&](const std::stop_token& stop, int updater) {
    for (int64_t value = updater; !stop.stop_requested(); value += 2) {
      store.assign(Slice{}, all(value).batch());
      std::this_thread::yield();
    }
  });
  const auto expect_one_value = [](const std::vector<int64_t>& values) {
    EXPECT_THAT(values, ::testing::Each(values.at(0)));
  };
  for (int round = 0; round < 5; ++round) {
    for (int i = 0; i < 200; ++i) expect_one_value(values_of(store.sample(30)));
    EXPECT_TRUE(store.verify().ok());
    store.snapshot(scratch / "copy", {.overwrite = true});
    expect_one_value(values_of(Store::open(scratch / "copy")));
  }
}

TEST(Sharing, UpdatesInsideAndOutsideLockLoseNothingBesideAppendsAndFlushes) {
  const Scratch scratch;
  Store store = Store::open(scratch / "store", Mode::create, {.flush_interval = Seconds(0.005)});
  store.extend(TestRows({0, 0, 0}).batch());
  const auto appender = start(1, [&](const std::stop_token& stop, int /*appender*/) {
    for (const TestRows rows({7}); !stop.stop_requested();
         std::this_thread::sleep_for(std::chrono::microseconds(100)))
      store.add(rows.row());
  });
  // Two threads count in row 0 under the lock, and two count in a row of their own without it.
  start(4, [&](int counter) {
    const std::array<int64_t, 1> id{std::max(counter - 1, 0)};
    for (int i = 0; i < 100; ++i) {
      const Store::Lock lock = id[0] == 0 ? store.lock() : nullptr;
      store.update(id, TestRows({values_of(store.get(id))[0] + 1}).batch());
      if (i % 25 == 0) store.flush();
    }
  });
  EXPECT_THAT(values_of(store.slice({.stop = 3})), ::testing::ElementsAre(200, 100, 100));
  EXPECT_TRUE(store.verify().ok());
}

TEST(Sharing, LargeCopiesShareTheThreadPool) {
  Store store = Store::temporary();
  store.extend(TestRows::range(0, 20, 50'000).batch());
  set_num_threads(4);
  start(3, [&](int /*reader*/) {
    const core::Batch batch = store.sample(60);
    const auto* ids = reinterpret_cast<const int64_t*>(batch.columns.back().get());
    EXPECT_EQ(values_of(batch), std::vector(ids, ids + 60));
  });
}

TEST(Sharing, CallsOnOtherThreadsOutlastAResizeAndEndAtClose) {
  Store store = Store::temporary();
  std::atomic<int> closed{0};
  auto users = start(3, [&](int user) {
    try {
      for (const TestRows rows = TestRows::range(user, 1);; values_of(store.sample(4)))
        store.add(rows.row());
    } catch (const ClosedError&) {
      ++closed;
    }
  });
  for (int64_t capacity = 10; capacity < 15; ++capacity) {
    store.wait({.write_count = store.write_count() + 10});
    store.resize(capacity);
  }
  store.close();
  users.clear();
  EXPECT_EQ(closed, 3);
}

struct Elsewhere : os::Faults {
  Elsewhere() { os::faults = this; }
  Elsewhere(const Elsewhere&) = delete;
  Elsewhere& operator=(const Elsewhere&) = delete;
  ~Elsewhere() override { os::faults = nullptr; }

  int before(os::Call call, std::string_view /*subject*/, int /*descriptor*/) override {
    if (call == os::Call::sync && on_sync) on_sync();
    if (call == os::Call::lock && lacks_locks) return ENOSYS;
    return call == os::Call::allocate && is_network ? EOPNOTSUPP : 0;
  }
  void disguise(os::Machine& machine) override {
    machine.boot_id += boot_suffix;
    machine.pid_namespace += namespace_offset;
  }
  bool pretend_network() override { return is_network; }

  std::function<void()> on_sync;
  std::string boot_suffix;
  uint64_t namespace_offset = 0;
  bool is_network = false;
  bool lacks_locks = false;
};

class Places : public ::testing::Test {
 protected:
  Store create() {
    Store store = Store::open(path, Mode::create, {.flush_interval = {}});
    store.extend(TestRows::range(0, 5).batch());
    return store;
  }

  Scratch scratch;
  Path path = scratch / "store";
  Elsewhere place;
};

TEST_F(Places, AnotherContainerCanReadALiveStoreAndWriteAClosedOne) {
  Store store = create();
  place.namespace_offset = 1;
  EXPECT_THAT([&] { Store::open(path, Mode::read_write); },
              ThrowsMessage<BusyError>(HasSubstr("another container")));
  EXPECT_EQ(values_of(Store::open(path)), count_from(0, 5));
  store.close();
  EXPECT_EQ(Store::open(path, Mode::read_write).add(TestRows::range(5, 1).row()), 5);
}

TEST_F(Places, AnotherMachineIsRefusedWhileAWriterIsAttached) {
  Store store = create();
  place.boot_suffix = "other";
  for (const Mode mode : {Mode::read, Mode::read_write}) {
    EXPECT_THAT([&] { Store::open(path, mode); },
                ThrowsMessage<BusyError>(HasSubstr("another machine")));
  }
  store.close();
  EXPECT_EQ(values_of(Store::open(path)), count_from(0, 5));
}

TEST_F(Places, ANetworkFilesystemServesTheProcessesOfOneMachine) {
#ifdef __SANITIZE_THREAD__
  GTEST_SKIP() << "ThreadSanitizer does not let a forked writer start its heartbeat's thread";
#endif
  place.is_network = true;
  Store store = create();
  EXPECT_EQ(Store::open(path, Mode::read_write).add(TestRows::range(5, 1).row()), 5);
  const pid_t child = ::fork();
  if (child == 0) {
    const int64_t id = Store::open(path, Mode::read_write).add(TestRows::range(6, 1).row());
    ::_exit(id == 6 && Store::open(path).size() == 7 ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(store.add(TestRows::range(7, 1).row()), 7);
  store.snapshot(scratch / "copy");
  EXPECT_EQ(values_of(Store::open(scratch / "copy")), count_from(0, 8));
}

// No lock of the first machine's reaches the second, and nothing says so.
TEST_F(Places, AnotherMachineIsRefusedWhereLocksDoNotReachIt) {
  place.is_network = place.lacks_locks = true;
  Store store = create();
  place.boot_suffix = "other";
  for (const Mode mode : {Mode::read, Mode::read_write, Mode::replace}) {
    EXPECT_THAT([&] { Store::open(path, mode); },
                ThrowsMessage<BusyError>(HasSubstr("another machine")));
  }
  store.add(TestRows::range(5, 1).row());
  store.close();
  EXPECT_EQ(values_of(Store::open(path, Mode::read_write)), count_from(0, 6));
}

TEST_F(Places, AWriterThatLosesTheStoreDuringASyncCommitsNothing) {
  place.is_network = true;
  Store store = create();
  place.on_sync = [&] {
    for (const auto& file : std::filesystem::directory_iterator(path / ".tdstore")) {
      if (file.path().filename().native().starts_with("writer.")) std::filesystem::remove(file);
    }
  };
  EXPECT_THAT([&] { store.flush(); }, ThrowsMessage<BusyError>(HasSubstr("took the store over")));
  EXPECT_EQ(core::verify(path).rows_checked, 0);
}

TEST_F(Places, AFilesystemWithoutLocksWorksWithAWarning) {
  place.lacks_locks = true;
  Store store = create();
  EXPECT_THAT(store.take_warnings(), ::testing::Contains(HasSubstr("no locks")));
  Store::open(path, Mode::read_write).add(TestRows::range(5, 1).row());
  store.add(TestRows::range(6, 1).row());
  store.snapshot(scratch / "copy");
  store.close();
  EXPECT_EQ(values_of(Store::open(scratch / "copy")), count_from(0, 7));
  EXPECT_EQ(core::verify(path).rows_checked, 7);
}

}  // namespace
}  // namespace tdstore::testing
