// verify, recover and snapshot.

#include "tdstore/core/store.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

void print_copy(const Arguments& arguments, const RowReport& report, std::string_view cause) {
  if (arguments.json) {
    Json dropped = Json::array();
    for (const IdRange& ids : report.dropped) dropped.items.push_back(json_ids(ids));
    print_json(
        Json::object().add("rows", Json::of_int(report.rows)).add("dropped", std::move(dropped)));
    return;
  }
  constexpr size_t kMostListed = 20;
  print_line(fmt::format("wrote {} to {}", counted(report.rows, "row"), arguments.destination));
  for (size_t i = 0; i < std::min(report.dropped.size(), kMostListed); ++i)
    print_line(fmt::format("{}: ids {}", cause, ids_text(report.dropped[i])));
  if (report.dropped.size() > kMostListed)
    print_line(
        fmt::format("and {} more ranges, which --json lists", report.dropped.size() - kMostListed));
}

}  // namespace

int verify(const Arguments& arguments) {
  const VerifyReport report = core::verify(arguments.path, ProgressLine("verifying").callback());
  if (arguments.json) {
    Json problems = Json::array();
    for (const Problem& problem : report.problems) {
      problems.items.push_back(
          Json::object()
              .add("message", json_text(problem.message))
              .add("key", problem.key ? json_text(problem.key->to_string()) : Json())
              .add("ids", problem.ids.size() > 0 ? json_ids(problem.ids) : Json()));
    }
    print_json(Json::object()
                   .add("ok", Json::of_bool(report.ok()))
                   .add("rows_checked", Json::of_int(report.rows_checked))
                   .add("rows_unflushed", Json::of_int(report.rows_unflushed))
                   .add("problems", std::move(problems)));
  } else {
    for (const Problem& problem : report.problems) print_line(problem.message);
    const std::string unflushed =
        report.rows_unflushed > 0
            ? fmt::format("; {} more are unflushed and have no checksum yet", report.rows_unflushed)
            : "";
    print_line(fmt::format("{}: {} checked{}", report.ok() ? "ok" : "damaged",
                           counted(report.rows_checked, "row"), unflushed));
  }
  return report.ok() ? kFine : kFoundProblems;
}

int recover(const Arguments& arguments) {
  const RowReport report = core::recover(arguments.path, arguments.destination,
                                         {arguments.force, ProgressLine("recovering").callback()});
  if (report.lost_fills > 0) {
    print_warnings({fmt::format("left out {} of late keys; fill those rows again",
                                counted(report.lost_fills, "damaged fill"))});
  }
  print_copy(arguments, report, "dropped");
  return kFine;
}

int snapshot(const Arguments& arguments) {
  std::vector<std::string> warnings;
  core::Store store = convert::open_for_snapshot(arguments.path, warnings);
  print_warnings(warnings);
  print_warnings(store.take_warnings());
  const RowReport report =
      store.snapshot(arguments.destination, {arguments.force, ProgressLine("copying").callback()});
  store.close();
  print_copy(arguments, report, "overwritten before they were copied");
  return kFine;
}

}  // namespace tdstore::cli
