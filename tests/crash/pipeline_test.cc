// Workers of a pipeline are killed at every step and at random. No row may be lost, no result may
// be stored twice, and nobody may hang.

#include "tests/model/pipeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "tests/crash/trial.h"
#include "tests/model/workspace.h"
#include "tests/support/require.h"

namespace tdstore::testing {
namespace {

using Stage = Pipeline::Stage;
using Outcome = Pipeline::Outcome;

// From the creation of the store, round the ring, to its end.
void live_a_life(const Path& path, PipelineJournal& journal) {
  Pipeline pipeline(path, journal, false);
  Random random(1);
  for (int turn = 0; turn < 10; ++turn) {
    for (const Stage stage :
         {Stage::generate, Stage::score, Stage::refer, Stage::refer, Stage::train})
      pipeline.run(stage);
    pipeline.run_any(random);
    if (turn == 6) pipeline.store().flush();
  }
  pipeline.run(Stage::generate);
  pipeline.run(Stage::score);
  pipeline.store().finish();
}

// Lives that life again and again, and each time harms it one call later. The quick form takes an
// even sample of the calls.
void harm_at_every_call(
    const std::function<void(const Path&, PipelineJournal&, Hook&, int64_t)>& harm) {
  int64_t calls = 0;
  std::set<std::string> steps;
  {
    const Scratch scratch;
    Hook hook;
    hook.on_call = [&](os::Call call, std::string_view subject) {
      if (call == os::Call::step) steps.emplace(subject);
      ++calls;
      return 0;
    };
    live_a_life(scratch / "store", *make_shared_with_children<PipelineJournal>());
  }
  for (const char* step : {"fill: before a stamp", "take: before a stamp", "ack: before a stamp",
                           "release: before a row", "declare: before it shows"})
    EXPECT_TRUE(steps.contains(step)) << step;
  const int64_t stride = calls / trials(150) + 1;
  int failures = 0;
  for (int64_t point = static_cast<int64_t>(first_seed()) % stride; point < calls && failures < 3;
       point += stride) {
    failures += !run_trial(fmt::format("at call {} of {}", point, calls), [&] {
      const Scratch scratch;
      Hook hook;
      const auto journal = make_shared_with_children<PipelineJournal>();
      harm(scratch / "store", *journal, hook, point);
    });
  }
  fmt::print("one in {} of {} calls, {} failed\n", stride, calls, failures);
}

void finish_the_work(Pipeline pipeline) {
  pipeline.check();
  pipeline.store().resume();
  pipeline.run(Stage::generate);
  pipeline.run_to_end();
}

void die_at(const Path& path, PipelineJournal& journal, Hook& hook, int64_t point) {
  was_killed(start_child([&] {
    hook.on_call = [&](os::Call, std::string_view) {
      return point-- == 0 ? std::raise(SIGKILL) : 0;
    };
    live_a_life(path, journal);
  }));
}

TEST(PipelineEveryStep, DiesAlone) {
  harm_at_every_call([](const Path& path, PipelineJournal& journal, Hook& hook, int64_t point) {
    die_at(path, journal, hook, point);
    finish_the_work(Pipeline(path, journal, false));
  });
}

TEST(PipelineEveryStep, DiesBesideOtherMembers) {
  harm_at_every_call([](const Path& path, PipelineJournal& journal, Hook& hook, int64_t point) {
    Pipeline survivor(path, journal, false);
    for (const Stage stage : {Stage::score, Stage::refer, Stage::train}) survivor.run(stage);
    die_at(path, journal, hook, point);
    finish_the_work(std::move(survivor));
  });
}

TEST(PipelineEveryStep, Fails) {
  harm_at_every_call([](const Path& path, PipelineJournal& journal, Hook& hook, int64_t point) {
    hook.on_call = [&](os::Call call, std::string_view) {
      return point-- == 0 && call != os::Call::step ? EIO : 0;
    };
    try {
      live_a_life(path, journal);
    } catch (const IoError& error) {
      require(error.code == EIO, "the cause is lost: {}", error.what());
    }
    hook.on_call = nullptr;
    finish_the_work(Pipeline(path, journal, false));
  });
}

// Two workers for each stage. One that is killed is replaced.
class Crew {
 public:
  Crew(Path path, Random& random) : path_(std::move(path)), random_(random) {
    for (const Stage stage : Pipeline::kStages) workers_.insert(workers_.end(), 2, {stage});
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() {
    for (const Worker& worker : workers_) {
      if (worker.pid > 0) ::kill(worker.pid, SIGKILL);
    }
  }

  PipelineJournal& journal() const { return *journal_; }

  // Returns how many were killed since the last call, or nothing once every stage has ended.
  std::optional<int64_t> tend(bool with_kills) {
    int64_t kills = 0;
    for (Worker& worker : workers_) {
      if (worker.pid > 0 && has_ended(worker.pid)) {
        worker.has_ended = !was_killed(std::exchange(worker.pid, 0));
        kills += worker.has_ended ? 0 : 1;
      }
      if (worker.pid == 0 && !worker.has_ended) worker.pid = start(worker.stage, with_kills);
    }
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    return std::ranges::all_of(workers_, &Worker::has_ended) ? std::nullopt : std::optional(kills);
  }

 private:
  struct Worker {
    Stage stage;
    pid_t pid = 0;
    bool has_ended = false;
  };

  // Most workers are waiting at any moment, so a timer that starts with a batch finds more to harm.
  pid_t start(Stage stage, bool is_doomed) {
    Random random = random_.split();
    return start_child([&] {
      const int64_t doomed_at = is_doomed ? random.between(-1, 6) : INT64_MAX;
      if (doomed_at < 0) kill_after(random.between(1, 2000));
      Pipeline pipeline(path_, *journal_, true);
      for (int64_t batches = 0;; ++batches) {
        if (batches == doomed_at) kill_after(random.between(1, random.one_in(2) ? 100 : 3000));
        if (pipeline.run(stage) == Outcome::ended) return;
        if (random.one_in(50)) pipeline.store().flush();
      }
    });
  }

  Path path_;
  Random& random_;
  std::shared_ptr<PipelineJournal> journal_ = make_shared_with_children<PipelineJournal>();
  std::vector<Worker> workers_;
};

TEST(PipelineKill, AtRandomAcrossFourStages) {
  constexpr int64_t kKillsInTrial = 100;
  int64_t all_kills = 0;
  int64_t rows = 0;
  int64_t redeliveries = 0;
  run_seeds(std::max<int64_t>(trials(600) / kKillsInTrial, 1), [&](Random& random) {
    const Scratch scratch;
    Crew crew(scratch / "store", random);
    int64_t kills = 0;
    while (kills < kKillsInTrial) kills += crew.tend(true).value();
    Pipeline watcher(scratch / "store", crew.journal(), false);
    watcher.store().finish();
    // A worker that waits for rows which another holds must also get past that one's death.
    for (std::optional<int64_t> more; (more = crew.tend(kills < 3 * kKillsInTrial / 2));)
      kills += *more;
    crew.journal().require_all_trained();
    watcher.run_to_end();
    all_kills += kills;
    rows += watcher.store().write_count();
    redeliveries += crew.journal().redeliveries;
  });
  fmt::print("{} kills, {} rows, {} batches came again\n", all_kills, rows, redeliveries);
  EXPECT_GT(redeliveries, 0);
}

}  // namespace
}  // namespace tdstore::testing
