// What goes on beside an update: appends during its sync and its waits, and flushes in between.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <future>
#include <thread>

#include "store/os/host.h"
#include "tests/crash/operations.h"
#include "tests/crash/trial.h"

namespace tdstore::testing {
namespace {

// A full, flushed ring of 8, in which row `id` has the value id + 1.
class UpdateRace : public ::testing::Test {
 protected:
  UpdateRace() {
    space.run({op::open(Mode::create, 8), op::append(1, 8), op::flush()});
    impatient = core::Store::open(space.store_path, Mode::read_write,
                                  {.lock_timeout = Seconds(0.05), .flush_interval = {}});
  }
  void TearDown() override {
    space.hook.on_call = nullptr;
    EXPECT_EQ(actions_left_, 0);
    if (stopped_ != 0) kill_stopped();
  }

  // Runs `action` once, before the first such call whose subject ends with `subject`.
  void at(os::Call call, const std::string& subject, const std::function<void()>& action) {
    ++actions_left_;
    space.hook.on_call = [=, this, earlier = space.hook.on_call,
                          is_done = std::make_shared<std::atomic<bool>>()](os::Call made,
                                                                           std::string_view name) {
      if (made != call || !name.ends_with(subject) || is_done->exchange(true))
        return earlier ? earlier(made, name) : 0;
      --actions_left_;
      action();
      return 0;
    };
  }

  // Another process does the operations, and is stopped at `step`.
  void stop_another_process(const Operations& operations, const std::string& step) {
    stopped_ = start_child([&] {
      space.run(op::open());
      at(os::Call::step, step, [] { std::raise(SIGSTOP); });
      space.run(operations);
    });
    int status = 0;
    ASSERT_EQ(::waitpid(stopped_, &status, WUNTRACED), stopped_);
    ASSERT_TRUE(WIFSTOPPED(status));
  }
  void kill_stopped() {
    ::kill(stopped_, SIGKILL);
    EXPECT_TRUE(was_killed(std::exchange(stopped_, 0)));
  }
  auto blames_stopped() const {
    return ::testing::ThrowsMessage<LockTimeout>(
        ::testing::HasSubstr(fmt::format("locked by pid {},", stopped_)));
  }

  static std::vector<bool> update(core::Store& store, const Values& ids, int64_t first) {
    return store.update(ids, TestRows(count_from(first, std::ssize(ids))).batch_update());
  }
  void append_on_another_thread(int64_t first, int64_t count) {
    const auto append = [&] { impatient->extend(TestRows::range(first, count).batch()); };
    EXPECT_NO_THROW(std::async(std::launch::async, append).get());
  }
  void expect_values(const Values& values) {
    EXPECT_EQ(observe(space.store_path).values, values);
    space.handle->flush();
    EXPECT_TRUE(space.handle->verify().ok());
  }

  Workspace space;
  std::optional<core::Store> impatient;

 private:
  std::atomic<int> actions_left_{0};
  pid_t stopped_ = 0;
};

TEST_F(UpdateRace, AppendsGoOnWhileTheUndoLogIsSynced) {
  at(os::Call::sync, "undo", [&] { append_on_another_thread(9, 2); });
  EXPECT_EQ(update(*space.handle, {1, 2, 7}, 100), std::vector({false, true, true}));
  expect_values({101, 4, 5, 6, 7, 102, 9, 10});
}

TEST_F(UpdateRace, AppendsGoOnWhileAttributesAreSynced) {
  at(os::Call::sync, ".tmp", [&] { append_on_another_thread(9, 2); });
  space.handle->set_attr("step", "1");
  expect_values(count_from(3, 8));
}

TEST_F(UpdateRace, AppendsGoOnWhileAnUpdateWaitsForAStoppedFlusher) {
  stop_another_process({op::append(9, 1), op::flush()}, "flush: after some checksums");
  auto updater = std::async(std::launch::async, [&] { return update(*space.handle, {1, 7}, 100); });
  EXPECT_THAT([&] { update(*impatient, {7}, 200); }, blames_stopped());
  append_on_another_thread(10, 1);
  EXPECT_NO_THROW((void)impatient->lock());
  kill_stopped();
  EXPECT_EQ(updater.get(), std::vector({false, true}));
  expect_values({3, 4, 5, 6, 7, 101, 9, 10});
}

TEST_F(UpdateRace, FlushesGoOnWhileAnUpdateWaitsForAStoppedAppender) {
  stop_another_process({op::append(9, 1)}, "append: before unlocking");
  std::promise<void> has_flush_mutex;
  at(os::Call::read, "commit", [&] { has_flush_mutex.set_value(); });
  auto updater = std::async(std::launch::async, [&] { return update(*space.handle, {7}, 100); });
  has_flush_mutex.get_future().wait();
  space.open(Mode::read_write).flush();
  EXPECT_THAT([&] { update(*impatient, {7}, 200); }, blames_stopped());
  kill_stopped();
  EXPECT_EQ(updater.get(), std::vector({true}));
  expect_values({2, 3, 4, 5, 6, 7, 100, 9});
}

// As a signal handler can make happen. The first record would not match the new commit, and would
// lack the checksums of row 8.
TEST_F(UpdateRace, ARecordThatAFlushOvertookIsWrittenAgain) {
  space.run(op::append(9, 1));
  const pid_t updater = start_child([&] {
    space.run(op::open());
    at(os::Call::step, "update: before the record shows", [&] { space.handle->flush(); });
    at(os::Call::step, "update: after a column", [] { std::raise(SIGKILL); });
    update(*space.handle, {8}, 100);
  });
  ASSERT_TRUE(was_killed(updater));
  expect_values(count_from(2, 8));
}

TEST_F(UpdateRace, ARecordThatAnotherUpdateOverwroteIsWrittenAgain) {
  const pid_t updater = start_child([&] {
    space.run(op::open());
    bool has_nested_update_ended = false;
    at(os::Call::step, "update: before the record shows", [&] {
      update(*space.handle, {0, 1, 2}, 50);
      has_nested_update_ended = true;
    });
    const auto earlier = space.hook.on_call;
    space.hook.on_call = [&](os::Call call, std::string_view name) {
      return has_nested_update_ended && name == "update: after a column" ? std::raise(SIGKILL)
                                                                         : earlier(call, name);
    };
    update(*space.handle, {2, 5}, 100);
  });
  ASSERT_TRUE(was_killed(updater));
  expect_values({50, 51, 52, 4, 5, 6, 7, 8});
}

// The commit record is then ahead of the run-time file, and has checksums for row 8 as it was.
TEST_F(UpdateRace, AFlushThatFailsInASignalHandlerDuringTheWaitIsNoticed) {
  space.run(op::append(9, 1));
  stop_another_process({op::append(10, 1)}, "append: before unlocking");
  static std::function<void()> handler;
  handler = [&] {
    space.hook.on_call = [](os::Call call, std::string_view name) {
      return call == os::Call::sync && name.ends_with("commit") ? EIO : 0;
    };
    EXPECT_THROW(space.handle->flush(), IoError);
    space.hook.on_call = nullptr;
    kill_stopped();
  };
  core::set_host({.check_interrupt = [] {
    if (handler) std::exchange(handler, nullptr)();
  }});
  update(*space.handle, {8}, 100);
  core::set_host({});
  expect_values({3, 4, 5, 6, 7, 8, 100, 10});
}

// The reader has already found row 1 whole, so it must not take that row's bytes from the log.
TEST_F(UpdateRace, RowsOverwrittenWhileTheirOldBytesAreCopiedStayOutOfTheLog) {
  int rows_begun = 0;
  space.hook.on_call = [&](os::Call, std::string_view step) {
    if (step == "read: before copying a row" && ++rows_begun == 2) {
      EXPECT_EQ(update(*space.handle, {1, 2, 3}, 100), std::vector({false, true, true}));
    }
    return 0;
  };
  at(os::Call::step, "read: before copying", [&] { append_on_another_thread(9, 1); });
  at(os::Call::step, "update: before the old bytes", [&] { append_on_another_thread(10, 1); });
  EXPECT_EQ(read_values(space.open(Mode::read).take(count_from(0, 3))), count_from(2, 3));
  expect_values({101, 102, 5, 6, 7, 8, 9, 10});
}

}  // namespace
}  // namespace tdstore::testing
