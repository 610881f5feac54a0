// Saves and snapshots that replace earlier ones: a power loss leaves the old or the new one, whole.

#include <algorithm>
#include <cstring>
#include <set>

#include "tdstore/core/tree.h"
#include "tests/model/model.h"
#include "tests/power/trials.h"
#include "tests/support/rows.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

using core::Node;

constexpr int kLossesInReplacement = 5;
constexpr int64_t kAbsent = 0;

// Version n has n rows, and every byte depends on n.
struct Replaceable {
  int64_t calls;  // a first guess
  std::function<void(const Path&, int64_t version)> write;
  std::function<int64_t(const Path&)> read_version;  // throws unless it is whole
};

void run_replacements(const Trial& trial, const Replaceable& subject) {
  Random chance(trial.seed);
  const Scratch scratch;
  const Path path = scratch / "runs" / "latest";
  std::set<int64_t> allowed{kAbsent};
  std::string history;
  int64_t version = 0;
  // Only a loss at one of the last few calls keeps the new version, so the guess must reach them.
  int64_t calls = subject.calls;
  for (int loss = 0;; ++loss) {
    Computer computer(scratch.path(), chance.split(), trial.ignored_syncs);
    int64_t found = kAbsent;
    try {
      computer.run_read_only([&] {
        if (std::filesystem::exists(path)) found = subject.read_version(path);
      });
      require(allowed.contains(found), "found version {}", found);
    } catch (const std::exception& error) {
      require(false, "{}\nafter:\n{}", error.what(), history);
    }
    if (allowed.size() > 1) ++(found == version ? trial.tally.new_kept : trial.tally.old_kept);
    if (loss == kLossesInReplacement) return;

    allowed = {found};
    history += "boot\n";
    for (int64_t left = chance.below(3); left >= 0; --left) {
      const Fate fate = Fate::draw(chance, calls, trial.has_mishaps, left == 0);
      allowed.insert(++version);
      history += fmt::format("  write version {}{}\n", version, fate.describe());
      if (computer.run(fate, [&] { subject.write(path, version); })) {
        allowed = {version};
        calls = std::max(calls, computer.calls_of_last_job());
      } else if (computer.has_power()) {
        ++trial.tally.jobs_cut_short;
      }
    }
    ++trial.tally.losses;
    computer.leave_image();
  }
}

Node tensor(const std::string& name, int64_t version, int64_t width) {
  const auto bytes = std::make_shared<std::vector<std::byte>>(version * width);
  for (int64_t i = 0; i < version * width; ++i)
    (*bytes)[i] = static_cast<std::byte>(1 + (version + i) % 251);
  return {.kind = Node::Kind::tensor,
          .name = name,
          .shape = {version, width},
          .data = core::Bytes(bytes, bytes->data())};
}

// One key's name changes too, so that a mix of two directories shows.
Node tree(int64_t version) {
  const Node next{.name = "next", .shape = {version}, .children = {tensor("small", version, 3)}};
  return {.shape = {version},
          .children = {tensor("wide", version, 700),
                       tensor(fmt::format("key{}", version % 3), version, 8), next}};
}

bool is_same(const Node& found, const Node& expected) {
  if (found.kind != expected.kind || found.name != expected.name || found.shape != expected.shape)
    return false;
  if (found.kind != Node::Kind::tensor)
    return std::ranges::is_permutation(found.children, expected.children, is_same);
  return std::memcmp(found.data.get(), expected.data.get(), found.shape[0] * found.shape[1]) == 0;
}

}  // namespace

void run_saves(const Trial& trial) {
  const auto write = [](const Path& path, int64_t version) { core::save(tree(version), path); };
  const auto read_version = [](const Path& path) {
    const Node found = core::load(path);
    const int64_t version = found.shape.at(0);
    require(is_same(found, tree(version)), "version {} of the save is not whole", version);
    return version;
  };
  run_replacements(trial, {34, write, read_version});
}

void run_snapshots(const Trial& trial) {
  // The sources are off the simulated disk, and no fault lands in their making.
  const Scratch elsewhere;
  const auto write = [&](const Path& path, int64_t version) {
    const Path source = elsewhere / std::to_string(version);
    os::Faults* computer = os::faults.exchange(nullptr);
    core::Store::open(source, Mode::create, {.flush_interval = std::nullopt})
        .extend(TestRows::range(100 * version, version).batch());
    os::faults = computer;
    core::Store::open(source).snapshot(path, {.overwrite = true});
  };
  const auto read_version = [](const Path& path) {
    const core::Store store = core::Store::open(path);
    const int64_t version = store.size();
    require(version != kAbsent && values_of(store) == count_from(100 * version, version) &&
                store.recovery().value_or(RowReport()).dropped.empty(),
            "the snapshot is not whole");
    require_verified(store.verify());
    return version;
  };
  run_replacements(trial, {124, write, read_version});
}

}  // namespace tdstore::testing
