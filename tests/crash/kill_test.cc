// A timer kills a busy writer at any instruction, while its parent goes on writing and reading.

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <set>

#include "tests/crash/operations.h"
#include "tests/crash/trial.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

constexpr int64_t kCapacity = 64;
constexpr int64_t kLargestBatch = 16;
// A read of more rows than a dead writer may leave would first wait for it.
constexpr int64_t kSliceRows = kCapacity - kLargestBatch;

struct Write {
  bool is_append;
  int64_t first_id;  // of an append, known only once it returns
  int64_t count;
  int64_t first_value;
};

// A write is noted before it starts, and acknowledged after it returns.
struct Journal {
  std::array<Write, 1024> writes;
  std::atomic<size_t> begun;
  std::atomic<size_t> acknowledged;
};

// Updates only rows that the other writer does not, so that each row's history has one order.
class Writer {
 public:
  Writer(const Workspace& space, Journal& journal, int64_t first_value, IdRange own)
      : store_(space.open(Mode::read_write)),
        wide_bytes_(space.wide_bytes),
        journal_(journal),
        next_value_(first_value),
        own_(own) {}

  const core::Store& store() const { return store_; }

  void act(Random& random) {
    if (random.one_in(8) || journal_.begun == journal_.writes.size()) {
      store_.flush();
      return;
    }
    Write& write = journal_.writes[journal_.begun];
    write.is_append = random.one_in(2);
    write.count = random.between(1, write.is_append ? kLargestBatch : own_.size());
    write.first_id = own_.stop - write.count;
    write.first_value = std::exchange(next_value_, next_value_ + write.count);
    const TestRows rows = TestRows::range(write.first_value, write.count, wide_bytes_);
    ++journal_.begun;
    if (write.is_append) {
      own_ = store_.extend(rows.batch());
      write.first_id = own_.start;
    } else {
      store_.update(count_from(write.first_id, write.count), rows.batch_update());
    }
    ++journal_.acknowledged;
  }

 private:
  core::Store store_;
  int64_t wide_bytes_;
  Journal& journal_;
  int64_t next_value_;
  IdRange own_;
};

using Rows = std::set<std::pair<int64_t, int64_t>>;  // ids and values

// Every row since the store began, evicted or not.
struct History {
  void apply(const Write& write) {
    while (std::ssize(latest) < write.first_id + write.count) latest.push_back(kZeros);
    for (int64_t i = 0; i < write.count; ++i) {
      int64_t& value = latest[write.first_id + i];
      require(!write.is_append || value == kZeros, "two rows got the id {}", write.first_id + i);
      value = write.first_value + i;
      ever.emplace(write.first_id + i, value);
    }
  }

  bool matches(const Model& seen) const {
    return seen.head == std::ssize(latest) &&
           std::equal(seen.values.begin(), seen.values.end(), latest.begin() + seen.tail());
  }

  Values latest;
  Rows ever;
};

void read_some(const core::Store& reader, Random& random, Rows& sampled) {
  const core::Batch sample = reader.sample(8);
  const Values ids = sampled_ids(sample);
  const Values values = read_values(sample);
  for (size_t i = 0; i < ids.size(); ++i) sampled.emplace(ids[i], values[i]);
  const int64_t count = random.between(1, kSliceRows);
  const Values sliced =
      read_values(reader.slice(random.one_in(2) ? Slice{.start = -count} : Slice{.stop = count}));
  require(std::ssize(sliced) == count, "a slice of {} has {} rows", count, sliced.size());
}

void check_outcome(const Model& seen, const Journal& victim, const Journal& survivor,
                   const Rows& sampled) {
  History history;
  history.apply({true, 0, kCapacity, 1});
  for (const Journal* journal : {&victim, &survivor}) {
    for (size_t i = 0; i < journal->acknowledged; ++i) history.apply(journal->writes[i]);
  }
  int64_t may_be_gone = 0;
  if (victim.begun > victim.acknowledged) {
    Write in_flight = victim.writes[victim.acknowledged];
    const auto gap = std::ranges::find(history.latest, kZeros);
    if (in_flight.is_append) in_flight.first_id = gap - history.latest.begin();
    if (gap != history.latest.end() || !history.matches(seen)) {
      history.apply(in_flight);
    } else if (in_flight.is_append) {
      may_be_gone = in_flight.count;
    } else {
      // If since evicted, this update may have finished and been sampled.
      for (int64_t i = 0; i < in_flight.count && in_flight.first_id + i < seen.tail(); ++i)
        history.ever.emplace(in_flight.first_id + i, in_flight.first_value + i);
    }
  }
  require(std::ranges::count(history.latest, kZeros) == 0, "some ids were skipped");
  require(history.matches(seen) && std::ssize(seen.values) >= kCapacity - may_be_gone,
          "{} is not what the acknowledged writes leave", seen.text());
  require(std::ranges::includes(history.ever, sampled), "a sample held a row that never was");
}

TEST(Kill, AtRandomBesideAWriterAndAReader) {
  int64_t kills_in_a_write = 0;
  run_seeds(trials(200), [&](Random& random) {
    Workspace space(kAllWidths[random.below(kAllWidths.size())]);
    space.run({op::open(Mode::create, kCapacity), op::append(1, kCapacity), op::close()});
    const auto victim_journal = make_shared_with_children<Journal>();
    const auto own_journal = make_shared_with_children<Journal>();
    Writer survivor(space, *own_journal, 1'000'000, {kCapacity - 16, kCapacity - 8});
    const core::Store reader = space.open(Mode::read);

    Random victim_random(random.below(INT64_MAX));
    const int64_t lifetime = random.between(1, 2000);
    const pid_t victim = start_child([&] {
      const bool may_die_opening = victim_random.one_in(10);
      if (may_die_opening) kill_after(lifetime / 10 + 1);
      Writer writer(space, *victim_journal, 2'000'000, {kCapacity - 8, kCapacity});
      if (!may_die_opening) kill_after(lifetime);
      for (;;) writer.act(victim_random);
    });
    // A survivor that always wrote would have repaired the store before the reader saw it.
    const int64_t reads_per_write = random.one_in(3) ? INT64_MAX : 2;
    Rows sampled;
    while (!has_ended(victim)) {
      if (random.one_in(reads_per_write)) survivor.act(random);
      read_some(reader, random, sampled);
    }
    require(was_killed(victim), "the victim ended by itself");
    kills_in_a_write += victim_journal->begun > victim_journal->acknowledged;

    space.models.store = observe(reader);
    check_outcome(space.models.store, *victim_journal, *own_journal, sampled);
    require_same(observe(survivor.store()), space.models.store, "the surviving writer");
    space.run({op::open(), op::append(3'000'000, 3), op::assign(0, 3'000'003), op::close()});
    require_same(observe(space.store_path), space.models.store, "the store, written again,");
  });
  fmt::print("{} kills came in the middle of a write\n", kills_in_a_write);
}

}  // namespace
}  // namespace tdstore::testing
