// import and export.

#include "store/convert/formats.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

// What ImportOptions and ExportOptions both have.
template <class Options>
Options common_options(const Arguments& arguments) {
  if (arguments.destination == "-")
    fail<ArgumentError>("the destination must be a path; `tdstore show --json` prints rows");
  const bool is_one_row = !arguments.rows.empty() && arguments.rows.find(':') == std::string::npos;
  const int64_t rows =
      is_one_row ? open_source(arguments.path, arguments, {.wants_rows = true})->rows() : 0;
  return {.keys = parse_keys(arguments.keys),
          .exclude = parse_keys(arguments.exclude),
          .rows = parse_rows(arguments.rows, rows),
          .overwrite = arguments.force};
}

Encodings encodings_of(const Arguments& arguments) {
  Encodings encodings{.ragged = parse_keys(arguments.ragged),
                      .compress = parse_keys(arguments.compress)};
  for (const std::string& text : arguments.dedup) {
    const size_t equals = text.find('=');
    auto& pair = encodings.dedup.emplace_back(Key::parse(text.substr(0, equals)));
    if (equals != std::string::npos) pair.next = Key::parse(text.substr(equals + 1));
  }
  for (const std::string& text : arguments.frame_stack) {
    const size_t equals = text.rfind('=');
    if (equals == std::string::npos || equals + 1 == text.size())
      fail<ArgumentError>("--frame-stack takes KEY=FRAMES, such as pixels=4, not {}", quote(text));
    encodings.frame_stack[Key::parse(text.substr(0, equals))] =
        *parse_integer(text.substr(equals + 1), "--frame-stack");
  }
  return encodings;
}

int print_conversion(const Arguments& arguments, const ConvertReport& report) {
  print_warnings(report.warnings);
  if (arguments.json) {
    print_json(Json::object()
                   .add("path", json_text(arguments.destination))
                   .add("rows", json_count(report.rows))
                   .add("capacity", json_count(report.capacity)));
  } else {
    print_line(
        fmt::format("wrote {}{}{}", report.rows ? counted(*report.rows, "row") + " to " : "",
                    arguments.destination,
                    report.capacity ? fmt::format(", of capacity {}", *report.capacity) : ""));
  }
  return kFine;
}

}  // namespace

int import_rows(const Arguments& arguments) {
  auto options = common_options<ImportOptions>(arguments);
  options.store.capacity = parse_integer(arguments.capacity, "--capacity");
  const convert::EpisodeKeys marks = episode_keys(arguments);
  options.store.encodings = encodings_of(arguments);
  options.store.end_keys = marks.end_keys;
  options.store.episode_key = marks.episode_key;
  const ConvertReport report = [&] {
    ProgressLine line("importing");
    options.progress = line.callback();
    return import_data(arguments.path, arguments.destination, options);
  }();
  return print_conversion(arguments, report);
}

int export_rows(const Arguments& arguments) {
  auto options = common_options<ExportOptions>(arguments);
  options.by_episode = arguments.by_episode;
  options.capacity = parse_integer(arguments.capacity, "--capacity");
  options.batch_size = parse_integer(arguments.batch_size, "--batch-size");
  options.alpha = parse_real(arguments.alpha, "--alpha");
  options.beta = parse_real(arguments.beta, "--beta");
  if (!arguments.format.empty()) options.format = convert::parse_format(arguments.format);
  const ConvertReport report = [&] {
    ProgressLine line("exporting");
    options.progress = line.callback();
    return export_data(arguments.path, arguments.destination, options);
  }();
  return print_conversion(arguments, report);
}

}  // namespace tdstore::cli
