// Episodes, priorities and samplers under random interleavings, wraps and kills, against a model.

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <csignal>
#include <map>
#include <set>

#include "tdstore/core/sampler.h"
#include "tests/crash/operations.h"
#include "tests/crash/trial.h"

namespace tdstore::testing {
namespace {

// Steps that say where they belong. The reward is the step, and the next step follows it.
struct Steps {
  void add(int64_t episode, int64_t number, bool is_last) {
    name.push_back(episode);
    step.push_back(number);
    next_step.push_back(number + 1);
    done.push_back(is_last ? 1 : 0);
    shape = {std::ssize(name)};
  }
  std::vector<core::Field> fields() const {
    const auto field = [&](std::string_view key, DType dtype, const void* data) {
      return core::Field{.name = key, .dtype = dtype, .shape = shape, .data = data};
    };
    return {{.kind = core::Field::Kind::plain_group},
            field("name", DType::int64, name.data()),
            field("step", DType::int64, step.data()),
            field("next_step", DType::int64, next_step.data()),
            field("reward", DType::int64, step.data()),
            field("done", DType::boolean, done.data())};
  }

  Values name, step, next_step;
  std::vector<uint8_t> done;
  Shape shape;
};

template <class T = int64_t>
const T* column(const core::Batch& batch, std::string_view key) {
  const auto entry = std::ranges::find(*batch.schema, key, &core::Entry::name);
  return reinterpret_cast<const T*>(batch.columns.at(entry - batch.schema->begin()).get());
}

// One handle's streams.
struct Actor {
  // Random steps of random streams. Names are unique among actors with different `first_name`s.
  std::pair<Steps, WriteOptions> act(Random& random, int64_t count, int64_t mean_length) {
    std::pair<Steps, WriteOptions> write;
    for (int64_t stream = random.below(3); count-- > 0;) {
      if (random.one_in(3)) stream = random.below(3);
      auto& [name, step] = streams[stream];
      if (step == 0) name = first_name++;
      const bool is_last = random.one_in(mean_length);
      write.first.add(name, step, is_last);
      write.second.stream.push_back(stream);
      step = is_last ? 0 : step + 1;
    }
    return write;
  }

  int64_t first_name = 0;
  std::array<std::pair<int64_t, int64_t>, 3> streams{};
};

void require_slices(const core::Batch& batch, int64_t length, int64_t stride = 1) {
  for (int64_t i = 0; i < batch.rows * length; ++i) {
    require(i % length == 0 || (column(batch, "name")[i] == column(batch, "name")[i - 1] &&
                                column(batch, "step")[i] == column(batch, "step")[i - 1] + stride),
            "slice {} is not consecutive steps of one episode", i / length);
  }
}

void require_transitions(const core::Batch& batch) {
  for (int64_t i = 0; i < batch.rows; ++i) {
    const int64_t step = column(batch, "step")[i];
    const int64_t steps = column(batch, "steps_to_next_obs")[i];
    const int64_t sum = steps * step + steps * (steps - 1) / 2;
    require(column(batch, "next_step")[i] == step + steps &&
                column<float>(batch, "reward")[i] == static_cast<float>(sum),
            "transition {} mixes episodes", i);
  }
}

class EpisodeTrial {
 public:
  explicit EpisodeTrial(Random& random)
      : random_(random),
        capacity_(random.between(8, 400)),
        mean_length_(random.between(2, 150)),
        length_(random.between(1, 6)),
        stride_(random.between(1, 2)) {
    for (size_t i = 0; i < writers_.size(); ++i) reopen(i);
    reader_.emplace(core::Store::open(space_.store_path));
    for (const SliceBy by : {SliceBy::step, SliceBy::episode, SliceBy::priority}) {
      samplers_.emplace_back(
          *reader_, 24,
          SliceOptions{.length = {length_}, .by = by, .stride = stride_, .alpha = 1, .eps = 0});
    }
    samplers_.emplace_back(*reader_, 24,
                           PrioritizedOptions{.alpha = 1, .eps = 0, .n_step = NStep{3, 1}});
  }

  void step() {
    const size_t who = random_.below(2);
    switch (random_.below(12)) {
      case 0: reopen(who); break;
      case 1: end_episode(who); break;
      case 2: killed_append(); break;
      case 3: update_priorities(who); break;
      default: append(who);
    }
    if (random_.one_in(3)) check();
  }

 private:
  struct Row {
    int64_t name;
    int64_t step;
    float priority;
  };

  Actor new_actor() { return {.first_name = ++actors_made_ << 20}; }
  void end_all(const Actor& actor) {
    for (const auto& [name, step] : actor.streams) {
      if (step > 0) ended_.insert(name);
    }
  }
  void reopen(size_t who) {
    end_all(actors_[who]);
    writers_[who].emplace(space_.open(Mode::append, capacity_));
    actors_[who] = new_actor();
  }
  void end_episode(size_t who) {
    auto& [name, step] = actors_[who].streams[0];
    writers_[who]->end_episode(0);
    if (std::exchange(step, 0) > 0) ended_.insert(name);
  }
  void note(const Steps& steps) {
    for (size_t i = 0; i < steps.name.size(); ++i) {
      first_ids_.try_emplace(steps.name[i], std::ssize(rows_));
      rows_.push_back({steps.name[i], steps.step[i], largest_});
      if (steps.done[i] != 0) ended_.insert(steps.name[i]);
    }
    tail_ = std::max(tail_, std::ssize(rows_) - capacity_);
  }
  void append(size_t who) {
    const auto [steps, options] =
        actors_[who].act(random_, random_.between(1, capacity_ / 2), mean_length_);
    writers_[who]->extend(steps.fields(), options);
    note(steps);
  }

  void kill_at(const std::string& step, const std::function<void(core::Store&)>& before,
               const std::function<void(core::Store&)>& during) {
    require(was_killed(start_child([&] {
              core::Store store = space_.open(Mode::read_write);
              before(store);
              space_.hook.on_call = [&](os::Call /*call*/, std::string_view subject) {
                return subject == step ? ::raise(SIGKILL) : 0;
              };
              during(store);
            })),
            "the child never came to {}", step);
  }
  void killed_append() {
    Actor actor = new_actor();
    const auto whole = actor.act(random_, random_.between(1, 4), mean_length_);
    const auto lost = Actor(actor).act(random_, random_.between(1, 4), mean_length_);
    kill_at(
        random_.one_in(2) ? "append: after the marks" : "append: after a column",
        [&](core::Store& store) { store.extend(whole.first.fields(), whole.second); },
        [&](core::Store& store) { store.extend(lost.first.fields(), lost.second); });
    note(whole.first);
    end_all(actor);
    tail_ = std::max(tail_, std::ssize(rows_) + lost.first.shape[0] - capacity_);
  }
  void update_priorities(size_t who) {
    if (rows_.empty()) return;
    Values ids;
    std::vector<double> values;
    for (int i = 0; i < 20; ++i) {
      ids.push_back(std::max<int64_t>(std::ssize(rows_) - 1 - random_.below(capacity_ + 5), -1));
      values.push_back(static_cast<double>(random_.between(1, 40)));
    }
    const auto update = [&](core::Store& store) { store.update_priority(ids, values); };
    const int64_t fate = random_.below(4);
    if (fate < 2) {
      kill_at(
          fate == 0 ? "priorities: after the log" : "priorities: before they count as done",
          [](core::Store& /*store*/) {}, update);
    } else {
      update(*writers_[who]);
    }
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] < tail_) continue;
      largest_ = std::max(largest_, static_cast<float>(values[i]));
      if (fate != 0) rows_[ids[i]].priority = static_cast<float>(values[i]);
    }
  }

  void check() {
    std::map<int64_t, Values> episodes;
    double all_priorities = 0;
    for (int64_t id = tail_; id < std::ssize(rows_); ++id) {
      episodes[first_ids_[rows_[id].name]].push_back(id);
      all_priorities += rows_[id].priority;
    }
    std::vector<Episode> expected;
    std::array<double, 4> masses{0, 0, 0, all_priorities};
    for (const auto& [id, ids] : episodes) {
      const Row& first = rows_[ids.front()];
      const bool has_ended = ended_.contains(first.name);
      expected.push_back({id, std::ssize(ids), has_ended && first.step == 0, has_ended, first.step,
                          ids.front(), ids.back()});
      require(reader_->episode_ids(id) == ids, "episode {} has other rows", id);
      const int64_t starts = std::max<int64_t>(std::ssize(ids) - (length_ - 1) * stride_, 0);
      masses[0] += static_cast<double>(starts);
      masses[1] += starts > 0 ? 1 : 0;
      for (int64_t i = 0; i < starts; ++i) masses[2] += rows_[ids[i]].priority;
    }
    require(reader_->episodes() == expected && writers_[0]->episodes() == expected,
            "the episodes differ");
    for (size_t i = 0; i < samplers_.size(); ++i) {
      require(samplers_[i].mass().total == masses[i], "sampler {} has {} to draw from, not {}", i,
              samplers_[i].mass().total, masses[i]);
      if (i < 3 && masses[i] > 0) require_slices(samplers_[i].sample(), length_, stride_);
    }
    if (std::ranges::any_of(expected, &Episode::ended)) require_transitions(samplers_[3].sample());
    require_verified(reader_->verify());
  }

  Random& random_;
  int64_t capacity_, mean_length_, length_, stride_;
  Workspace space_;
  std::array<std::optional<core::Store>, 2> writers_;
  std::array<Actor, 2> actors_;
  std::optional<core::Store> reader_;
  std::vector<core::Sampler> samplers_;

  int64_t actors_made_ = 0;
  std::vector<Row> rows_;  // by id
  int64_t tail_ = 0;
  float largest_ = 1;
  std::map<int64_t, int64_t> first_ids_;  // by name
  std::set<int64_t> ended_;
};

TEST(Episodes, RandomInterleavingsWrapsAndKillsAgreeWithTheModel) {
  run_seeds(trials(300) / 10, [](Random& random) {
    EpisodeTrial trial(random);
    for (int i = 0; i < 60; ++i) trial.step();
  });
}

TEST(Episodes, SamplersStayRightBesideWritersThatLapASmallRingAndAreKilled) {
  run_seeds(trials(400) / 100, [](Random& random) {
    const Workspace space;
    core::Store store = space.open(Mode::create, 96);
    auto next_writer = [&, started = int64_t{0}]() mutable {
      return start_child([&, actor = Actor{++started << 40}, chance = random.split()]() mutable {
        for (const pid_t parent = ::getppid(); ::getppid() == parent;) {
          const auto [steps, options] = actor.act(chance, chance.between(1, 12), 25);
          const int64_t id = store.extend(steps.fields(), options).start;
          store.update_priority({&id, 1}, std::array{static_cast<double>(chance.between(1, 9))});
        }
      });
    };
    std::array writers{next_writer(), next_writer()};
    store.wait({.write_count = 200});
    std::vector<core::Sampler> slices;
    for (const SliceBy by : {SliceBy::step, SliceBy::episode, SliceBy::priority})
      slices.emplace_back(store, 16, SliceOptions{.length = {3}, .by = by});
    core::Sampler whole(store, 4, SliceOptions{.by = SliceBy::episode});
    core::Sampler uniform(store, 16, UniformOptions{.n_step = NStep{3, 1}});
    core::Sampler epochs(store, 16, UniformOptions{.replacement = false, .n_step = NStep{3, 1}});
    core::Sampler prioritized(store, 16, PrioritizedOptions{.n_step = NStep{3, 1}});
    for (int round = 0; round < 1500; ++round) {
      for (core::Sampler& sampler : slices) require_slices(sampler.sample(), 3);
      for (core::Sampler* sampler : {&uniform, &epochs, &prioritized})
        require_transitions(sampler->sample());
      const core::Batch episodes = whole.sample();
      for (int64_t i = 1, width = episodes.schema->front().shape[0]; i < episodes.rows * width;
           ++i) {
        require(i % width == 0 || column(episodes, "name")[i] == column(episodes, "name")[i - 1],
                "a whole episode holds another's row");
      }
      if (round % 100 != 0) continue;
      pid_t& victim = writers.at(random.below(2));
      ::kill(victim, SIGKILL);
      was_killed(std::exchange(victim, next_writer()));
    }
    for (const pid_t writer : writers) {
      ::kill(writer, SIGKILL);
      was_killed(writer);
    }
    require_verified(store.verify());
  });
}

}  // namespace
}  // namespace tdstore::testing
