// A folder that is copied while in use has each of its files from a different moment.

#include <set>

#include "tests/power/operations.h"
#include "tests/power/trials.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

namespace fs = std::filesystem;

// Copies the next few files now and then, at the calls that the engine makes.
class Copier : public os::Faults {
 public:
  Copier(Path source, Path copy, Random chance)
      : source_(std::move(source)),
        copy_(std::move(copy)),
        chance_(chance),
        calls_per_turn_(int64_t{1} << chance_.below(4)),
        most_in_turn_(chance_.between(1, 8)) {
    std::set<Path> sorted;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(source_)) {
      if (entry.is_regular_file()) sorted.insert(entry.path().lexically_relative(source_));
    }
    left_.assign(sorted.begin(), sorted.end());
    os::faults = this;
  }
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  ~Copier() override { os::faults = nullptr; }

  bool is_done() const { return left_.empty(); }

  int before(os::Call call, std::string_view /*subject*/, int /*descriptor*/) override {
    const bool writes = call == os::Call::step || call == os::Call::write;
    if (!writes || !chance_.one_in(calls_per_turn_)) return 0;
    for (int64_t count = chance_.between(1, most_in_turn_); count > 0 && !is_done(); --count) {
      const auto name = left_.begin() + chance_.below(std::ssize(left_));
      fs::create_directories((copy_ / *name).parent_path());
      // A segment may have been freed since the listing.
      if (fs::exists(source_ / *name)) fs::copy_file(source_ / *name, copy_ / *name);
      left_.erase(name);
    }
    return 0;
  }

 private:
  Path source_, copy_;
  Random chance_;
  int64_t calls_per_turn_, most_in_turn_;
  std::vector<Path> left_;
};

}  // namespace

void run_copy(const Trial& trial) {
  Random chance(trial.seed);
  const Scratch scratch;
  const Path source = scratch / "store";
  const Path copy = scratch / "copy";
  Operations operations(chance.split(), {});
  core::Store store =
      open_store(source, Mode::create, operations.draw_capacity(), operations.encodings());
  State now = State::of(store);
  std::set<std::pair<const int64_t, int64_t>> ever_held;
  const auto perform = [&](const Operation& operation) {
    // Closing would end the use, and a resize swaps the whole folder.
    if (operation.replaces_folder || operation.is_snapshot || operation.name == "close") return;
    operation.run(store);
    now = State::of(store);
    ever_held.insert(now.values.begin(), now.values.end());
  };
  perform(operations.append(now));
  for (int64_t left = chance.below(12); left > 0; --left) perform(operations.draw(now));
  if (chance.one_in(2)) store.flush();
  // Only updates can leave one row's keys from different writes, each with a checksum that fits.
  const bool only_updates = now.ids.size() > 0 && chance.one_in(2);
  if (only_updates) store.flush();
  for (Copier copier(source, copy, chance.split()); !copier.is_done();) {
    perform(only_updates ? operations.update(now) : operations.draw(now));
    if (only_updates && chance.one_in(2)) store.flush();
  }
  ++trial.tally.losses;

  const core::Store reader = open_store(copy, Mode::read);
  const State found = State::of(reader);
  for (const auto& row : found.values)
    require(ever_held.contains(row), "row {} never had the value {}", row.first, row.second);
  const std::optional<RowReport> report = reader.recovery();
  require(report && report->rows == found.ids.size(), "recovery() does not count the rows");
  trial.tally.recoveries_that_kept_rows += report->rows > 0 ? 1 : 0;
  trial.tally.recoveries_that_dropped_rows += report->dropped.empty() ? 0 : 1;

  core::Store writer = open_store(copy, Mode::read_write);
  require(State::of(writer) == found, "a writer finds other rows than a reader");
  require_verified(writer);
  operations.require_writing_works(std::move(writer));
}

}  // namespace tdstore::testing
