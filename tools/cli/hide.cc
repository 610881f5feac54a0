// hide and unhide.

#include "tdstore/core/store.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

// "7" or "100:200". The evicted part of a range is left out here, since it may be very long.
void add_typed_ids(std::string_view text, IdRange live, std::vector<int64_t>& ids) {
  const size_t colon = text.find(':');
  const std::optional<int64_t> start = parse_count(text.substr(0, colon), "--ids");
  if (colon == std::string_view::npos) {
    ids.push_back(start.value());
    return;
  }
  const int64_t stop = parse_count(text.substr(colon + 1), "--ids").value_or(live.stop);
  if (stop > live.stop || start.value_or(0) > stop) {
    fail<OutOfRangeError>("--ids {} is not a range of ids that have been given out; the next is {}",
                          quote(text), live.stop);
  }
  for (int64_t id = std::max(start.value_or(0), live.start); id < stop; ++id) ids.push_back(id);
}

HideOptions rows_to_change(const core::Store& store, const Arguments& arguments) {
  HideOptions chosen;
  for (const std::string& text : arguments.ids) add_typed_ids(text, store.ids(), chosen.ids);
  for (const std::string& text : arguments.episodes)
    chosen.episodes.push_back(parse_count(text, "--episodes").value());
  if (!chooses_rows(arguments)) return chosen;
  const auto source = open_source(arguments.path, arguments, {.wants_rows = true});
  const convert::RowList rows = choose_rows(*source, arguments);
  chosen.ids = rows.chunk(0, rows.count);
  for (int64_t& id : chosen.ids) id += source->first_id();
  return chosen;
}

int change_hiding(const Arguments& arguments, bool hides) {
  if (arguments.ids.empty() && arguments.episodes.empty() && !chooses_rows(arguments))
    fail<ArgumentError>("choose the rows with --ids, --episodes, --rows or --where");
  core::Store store = core::Store::open(arguments.path, Mode::read_write);
  print_warnings(store.take_warnings());
  const HideOptions chosen = rows_to_change(store, arguments);
  const int64_t changed = hides ? store.hide(chosen) : store.unhide(chosen);
  const int64_t hidden = std::ssize(store.hidden_ids());
  const int64_t rows = store.size();
  store.close();
  if (arguments.json) {
    print_json(Json::object()
                   .add("changed_rows", Json::of_int(changed))
                   .add("hidden_rows", Json::of_int(hidden)));
  } else {
    print_line(fmt::format("{} {}; {} of {} now hidden", hides ? "hid" : "brought back",
                           counted(changed, "row"), hidden, rows));
  }
  return kFine;
}

}  // namespace

int hide(const Arguments& arguments) { return change_hiding(arguments, true); }

int unhide(const Arguments& arguments) { return change_hiding(arguments, false); }

}  // namespace tdstore::cli
