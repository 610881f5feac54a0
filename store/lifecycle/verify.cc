#include "store/lifecycle/verify.h"

#include "store/lifecycle/attach.h"
#include "store/lifecycle/scan.h"
#include "store/rows/attrs.h"
#include "store/rows/stock_meta.h"

namespace tdstore::core {
namespace {

// Past this many, a key's damaged rows are reported as one span.
constexpr size_t kMostRanges = 1000;

void verify_rows(Session& session, const Progress& progress, VerifyReport& report) {
  const Scanner scanner(session);
  const Window window = session.window();
  for (Problem& problem : scanner.file_problems(window))
    report.problems.push_back(std::move(problem));
  std::map<size_t, std::vector<IdRange>> damaged;
  std::map<int32_t, std::vector<IdRange>> damaged_fills;
  size_t ranges = 0;
  const auto note = [&](std::vector<IdRange>& known, IdRange ids) {
    if (++ranges > kMostRanges && !known.empty()) known.back().stop = ids.start;
    extend_ranges(known, ids);
  };
  for (int64_t id = window.tail; id < window.head;) {
    Chunk chunk = scanner.read({id, std::min(id + scanner.chunk_rows(), window.head)});
    // After a power loss they are expected, until a writer's recovery repairs them.
    if (!session.ring().shows_own_recovery())
      chunk.damage.insert(chunk.damage.end(), chunk.damaged_marks.begin(),
                          chunk.damaged_marks.end());
    report.rows_checked += chunk.rows_checked;
    report.rows_unflushed += chunk.ids.stop - chunk.first_live - chunk.rows_checked;
    for (const Damage& damage : chunk.damage) note(damaged[damage.leaf], damage.ids);
    for (int32_t number = 0; number < std::ssize(chunk.late); ++number) {
      for (const int64_t row : chunk.late[number].damaged)
        note(damaged_fills[number], {row, row + 1});
    }
    id = chunk.ids.stop;
    if (progress) progress(id - window.tail, window.size());
  }
  const auto add_problems = [&](const std::string& name, const std::optional<Key>& key,
                                const std::vector<IdRange>& known) {
    for (const IdRange& ids : known) {
      const std::string rows = ids.size() == 1
                                   ? fmt::format("row {}", ids.start)
                                   : fmt::format("rows {} to {}", ids.start, ids.stop - 1);
      report.problems.push_back({fmt::format("{} is damaged in {}", name, rows), key, ids});
    }
  };
  for (const auto& [leaf, known] : damaged)
    add_problems(scanner.name_of_leaf(leaf), scanner.key_of_leaf(leaf), known);
  for (const auto& [number, known] : damaged_fills) {
    const LateTable& table = session.late_keys().table(number);
    const WholeTable& keys = table.keys().whole();
    add_problems("the fill of " + table.names(), key_of(*keys.schema, keys.leaves[0].entry), known);
  }
}

void verify_stock_meta(Session& session, VerifyReport& report) {
  // They are promised only while the store is clean. A new store gets its first at close.
  const Commit commit = session.ring().commit_file().read();
  if (commit.dirty != 0 || commit.schema_id == 0) return;
  const std::vector<std::string> wrong = find_wrong_stock_meta(session.ring(), commit.window);
  if (session.ring().commit_file().read().sequence != commit.sequence) return;
  for (const std::string& path : wrong) {
    report.problems.push_back({fmt::format(
        "{} does not describe the store; open it for writing and close it to rewrite that file",
        quote(path))});
  }
}

}  // namespace

VerifyReport verify(Session& session, const Progress& progress) {
  if (session.home().is_foreign()) {
    fail<UnsupportedError>(
        "{} is not a store, so it has no checksums to verify; its files have the right sizes",
        session.home().name());
  }
  VerifyReport report{.problems = session.findings().passed_over};
  const auto check = [&](const auto& part) {
    try {
      part();
    } catch (const CorruptError& error) {
      if (report.problems.empty() || report.problems.back().message != error.what())
        report.problems.push_back({error.what()});
    }
  };
  check([&] { read_manifest(session.home().folder); });
  check([&] { read_attrs(session.home()); });
  check([&] { session.home().folder.open_file(format::kUndoFile); });
  check([&] { session.ring().check_pending_update(); });
  if (const uint64_t schema_id = session.ring().commit_file().read().schema_id; schema_id != 0) {
    check([&] { read_schema_file(session.home().folder, schema_id); });
    check([&] { session.check_feature_files(); });
    check([&] { verify_rows(session, progress, report); });
    check([&] { verify_stock_meta(session, report); });
  }
  return report;
}

}  // namespace tdstore::core
