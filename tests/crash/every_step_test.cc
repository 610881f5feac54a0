// Each scenario is run again and again, and dies or fails one call later each time.
// The quick form takes every step and rename, and an even sample of the other calls, which the seed
// shifts. From TDSTORE_TRIALS=1000 up it takes them all.

#include <gtest/gtest.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <csignal>

#include "tdstore/core/subset.h"
#include "tests/crash/scenarios.h"
#include "tests/crash/trial.h"

namespace tdstore::testing {
namespace {

using Company = Scenario::Company;
using os::Call;

struct Point {
  Call call;
  std::string subject;
};

bool has_litter(const Path& folder) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().native().ends_with(".tdstore-tmp")) return true;
  }
  return false;
}

class Attempt {
 public:
  Attempt(const Scenario& scenario, Company company)
      : scenario_(scenario), space_(scenario.wide_bytes) {
    space_.hook.refuses_exchange = scenario.refuses_exchange;
    space_.hook.refuses_links = scenario.refuses_links;
    space_.run(scenario.history);
    if (company != Company::none) {
      reader_ = space_.open(Mode::read);
      visible_.emplace(*reader_).size();
    }
    if (company == Company::reader_and_writer) writer_ = space_.open(Mode::read_write);
  }

  std::vector<Point> list_points() {
    std::vector<Point> points;
    space_.run(scenario_.lead_in);
    space_.hook.on_call = [&](Call call, std::string_view subject) {
      points.push_back({call, std::string(subject)});
      return 0;
    };
    space_.run(scenario_.watched);
    space_.hook.on_call = nullptr;
    return points;
  }

  // One past the last point is after the last operation has returned.
  void die_at(int64_t point) {
    const auto done = make_shared_with_children<std::atomic<size_t>>();
    const pid_t victim = start_child([&] {
      space_.run(scenario_.lead_in);
      space_.hook.on_call = [&](Call, std::string_view) {
        return point-- == 0 ? std::raise(SIGKILL) : 0;
      };
      for (const Operation& operation : scenario_.watched) {
        space_.run(operation);
        ++*done;
      }
      if (point == 0) std::raise(SIGKILL);
    });
    require(was_killed(victim), "the victim never came to this point");
    for (const Operation& operation : scenario_.lead_in) operation.expect(space_.models);
    for (size_t i = 0; i < *done; ++i) scenario_.watched[i].expect(space_.models);
    accept_outcome(*done, false);
    check_survivor(writer_, false);
    check_new_writer();
  }

  void fail_at(int64_t point, int error) {
    space_.run(scenario_.lead_in);
    bool has_sync_failed = false;
    space_.hook.on_call = [&](Call call, std::string_view) {
      if (point-- != 0) return 0;
      has_sync_failed = call == Call::sync;
      return error;
    };
    size_t done = 0;
    try {
      for (; done < scenario_.watched.size(); ++done) space_.run(scenario_.watched[done]);
    } catch (const Error& failure) {
      check_error(failure, error);
    }
    space_.hook.on_call = nullptr;
    require(point < 0, "the call was never made");
    accept_outcome(done, true);
    if (space_.handle && space_.handle->closed()) space_.handle.reset();
    check_survivor(space_.handle, has_sync_failed);
    check_survivor(writer_, has_sync_failed);
    space_.handle.reset();
    if (has_sync_failed) writer_.reset();
    check_new_writer();
  }

 private:
  void check_error(const Error& failure, int error) const {
    const std::string_view message = failure.what();
    // A new destination also syncs the folder above its own.
    const std::string above = "'" + space_.scratch.path().parent_path().native() + "'";
    require(message.find(space_.scratch.path().native()) != message.npos ||
                message.find(above) != message.npos || message.find("/proc/") != message.npos,
            "the error names no path: {}", message);
    const auto* io_error = dynamic_cast<const IoError*>(&failure);
    require(io_error != nullptr && io_error->code == error, "the cause is lost: {}", message);
    require((error == ENOSPC) == (dynamic_cast<const NoSpaceError*>(&failure) != nullptr),
            "the error has the wrong type: {}", message);
  }

  // The operation in flight may have happened or not. From now on every handle must agree which.
  void accept_outcome(size_t done, bool has_thrown) {
    const Operation nothing;
    const Operation& in_flight =
        done < scenario_.watched.size() ? scenario_.watched[done] : nothing;
    const Models before = space_.models;
    const Models after = in_flight.result(before);
    const Models seen{observe(space_.store_path), observe(space_.copy_path)};
    const bool is_whole = seen == after && !(has_thrown && in_flight.writes_rows);
    if (!is_whole) {
      require(std::ranges::count(in_flight.unfinished(before), seen.store) > 0,
              "{} left {}, between {} and {}", in_flight.name, seen.store.text(),
              before.store.text(), after.store.text());
      require_same(seen.copy, before.copy, "the copy");
    }
    space_.models = seen;
    check_reader();
  }

  void check_reader() const {
    if (!reader_) return;
    const Model& model = space_.models.store;
    require_same(observe(*reader_), model, "the surviving reader");
    require(std::cmp_equal(visible_->size(), model.values.size() - model.hidden.size()),
            "the surviving reader's subset has {} rows of {}", visible_->size(), model.text());
  }

  // A failed sync of rows lasts until every writer has closed.
  void check_survivor(std::optional<core::Store>& survivor, bool has_sync_failed) {
    if (!survivor) return;
    require_same(observe(*survivor), space_.models.store, "a surviving writer");
    std::swap(survivor, space_.handle);
    try {
      write_more();
      space_.run(op::flush());
    } catch (const IoError& error) {
      if (!has_sync_failed || error.code != EIO) throw;
    }
    std::swap(survivor, space_.handle);
    require_same(observe(*survivor), space_.models.store, "after writing, a surviving writer");
  }

  void check_new_writer() {
    const bool is_new = space_.models.store.kind == Model::Kind::nothing;
    space_.run(op::open(is_new ? Mode::create : Mode::read_write));
    require_same(observe(*space_.handle), space_.models.store, "a new writer");
    write_more();
    check_reader();
    visible_.reset();
    reader_.reset();
    writer_.reset();
    if (has_litter(space_.scratch.path())) {
      space_.run(rebuild());
      require(!has_litter(space_.scratch.path()), "a draft outlived the next rebuild");
      require_same(observe(space_.copy_path), space_.models.copy, "the next copy");
    }
    space_.run(op::close());
    require_same(observe(space_.store_path), space_.models.store, "the closed store");
  }

  Operation rebuild() const {
    const Operation& last = scenario_.watched.back();
    return last.writes_copy ? last : op::resize(6);
  }

  void write_more() {
    next_value_ += 10;
    space_.run({op::append(next_value_, 2), op::assign(0, next_value_ + 2)});
  }

  const Scenario& scenario_;
  Workspace space_;
  std::optional<core::Store> reader_;
  std::optional<core::Subset> visible_;  // of the reader
  std::optional<core::Store> writer_;
  int64_t next_value_ = 1000;
};

bool can_run_out_of_space(Call call) {
  return call == Call::create || call == Call::write || call == Call::allocate ||
         call == Call::sync || call == Call::rename || call == Call::make_directory;
}

class EveryStep : public ::testing::TestWithParam<Scenario> {
 protected:
  using Visit = std::function<void(Company, int64_t index, const Point&)>;

  // Alone, and then beside other handles if the scenario allows them.
  void for_each_point(const Visit& visit) {
    std::vector<Company> companies{Company::none};
    if (GetParam().company != Company::none) companies.push_back(GetParam().company);
    for (const Company company : companies) {
      std::vector<Point> points = Attempt(GetParam(), company).list_points();
      ASSERT_FALSE(points.empty());
      points.push_back({Call::step, "the end"});
      const int64_t stride = std::ssize(points) / std::max<int64_t>(trials(20), 1) + 1;
      for (int64_t i = 0; i < std::ssize(points) && failures_ < 3; ++i) {
        const Call call = points[i].call;
        if (call == Call::step || call == Call::rename || (i + first_seed()) % stride == 0)
          visit(company, i, points[i]);
      }
    }
    fmt::print("{} trials, {} failed\n", trials_, failures_);
  }

  void try_once(Company company, const std::string& what, const Point& point,
                const std::function<void(Attempt&)>& harm) {
    const std::string label = fmt::format("{}, {} (call type {} on {})",
                                          company == Company::none ? "alone" : "in company", what,
                                          static_cast<int>(point.call), point.subject);
    ++trials_;
    failures_ += !run_trial(label, [&] {
      Attempt attempt(GetParam(), company);
      harm(attempt);
    });
  }

 private:
  int trials_ = 0;
  int failures_ = 0;
};

TEST_P(EveryStep, Dies) {
  for_each_point([&](Company company, int64_t index, const Point& point) {
    try_once(company, fmt::format("death at {}", index), point,
             [&](Attempt& attempt) { attempt.die_at(index); });
  });
}

TEST_P(EveryStep, Fails) {
  for_each_point([&](Company company, int64_t index, const Point& point) {
    for (const int error : {EIO, ENOSPC}) {
      if (point.call == Call::step || (error == ENOSPC && !can_run_out_of_space(point.call)))
        continue;
      try_once(company, fmt::format("errno {} at {}", error, index), point,
               [&](Attempt& attempt) { attempt.fail_at(index, error); });
    }
  });
}

INSTANTIATE_TEST_SUITE_P(, EveryStep, ::testing::ValuesIn(all_scenarios()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace tdstore::testing
