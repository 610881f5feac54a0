// A folder that is copied while in use has each of its files from a different moment.

#include <memory>
#include <set>

#include "tests/model/chooser.h"
#include "tests/model/operations.h"
#include "tests/model/promises.h"
#include "tests/power/trials.h"

namespace tdstore::testing {
namespace {

namespace fs = std::filesystem;

// Copies the next few files now and then, at the calls that the engine makes.
class Copier {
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
  }

  bool is_done() const { return left_.empty(); }

  void before(os::Call call) {
    const bool writes = call == os::Call::step || call == os::Call::write;
    if (!writes || !chance_.one_in(calls_per_turn_)) return;
    for (int64_t count = chance_.between(1, most_in_turn_); count > 0 && !is_done(); --count) {
      const auto name = left_.begin() + chance_.below(std::ssize(left_));
      fs::create_directories((copy_ / *name).parent_path());
      // A segment may have been freed since the listing.
      if (fs::exists(source_ / *name)) fs::copy_file(source_ / *name, copy_ / *name);
      left_.erase(name);
    }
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
  Workspace space(kRowWidths[chance.below(kRowWidths.size())]);
  Chooser chooser(chance.split(), kLargestCapacity);
  space.run(op::open(Mode::create, chooser.capacity()));
  const Model& now = space.models.store;
  std::set<std::pair<int64_t, int64_t>> ever_held;  // ids and values
  const auto perform = [&](const Operation& operation) {
    // The folder must stay in use, and in its place.
    if (operation.closes || operation.replaces_folder || operation.writes_copy) return;
    space.run(operation);
    require_same(observe(*space.handle), now, "the store in use");
    for (int64_t id = now.tail(); id < now.head; ++id) ever_held.emplace(id, now.at(id));
  };
  perform(chooser.append(now));
  for (int64_t left = chance.below(12); left > 0; --left) perform(chooser.any(now));
  if (chance.one_in(2)) space.run(op::flush());
  // Only updates can leave one row's keys from different writes, each with a checksum that fits.
  const bool only_updates = !now.values.empty() && chance.one_in(2);
  if (only_updates) space.run(op::flush());
  const auto copier = std::make_shared<Copier>(space.store_path, space.copy_path, chance.split());
  space.hook.on_call = [copier](os::Call call, std::string_view /*subject*/) {
    copier->before(call);
    return 0;
  };
  while (!copier->is_done()) {
    perform(only_updates ? chooser.update(now) : chooser.any(now));
    if (only_updates && chance.one_in(2)) space.run(op::flush());
  }
  space.hook.on_call = nullptr;
  ++trial.tally.losses;

  const core::Store reader = core::Store::open(space.copy_path);
  const Model found = observe(reader);
  for (int64_t id = found.tail(); id < found.head; ++id) {
    require(ever_held.contains({id, found.at(id)}), "row {} never had the value {}", id,
            found.at(id));
  }
  const std::optional<RowReport> report = reader.recovery();
  require(report && report->rows == std::ssize(found.values), "recovery() does not count the rows");
  trial.tally.recoveries_that_kept_rows += report->rows > 0 ? 1 : 0;
  trial.tally.recoveries_that_dropped_rows += report->dropped.empty() ? 0 : 1;

  // From here on the copy is the store under test.
  space.store_path = space.copy_path;
  space.models.store = found;
  try {
    space.run(op::open());
  } catch (const CorruptError& error) {
    // A store that grows refuses to drop whole rows for good, and says how to keep them.
    require(!reader.capacity() && std::string_view(error.what()).ends_with("to a new store"), "{}",
            error.what());
    require(core::recover(space.copy_path, space.scratch / "saved").rows > report->rows,
            "the writer was refused, though it would have dropped no whole row");
    return;
  }
  require_same(observe(*space.handle), found, "unlike a reader, a writer");
  require_verified(space.handle->verify());
  require_writing_works(space);
}

}  // namespace tdstore::testing
