// import and export.

#include "store/convert/destination.h"
#include "store/convert/formats.h"
#include "store/lifecycle/attach.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

// What ImportOptions and ExportOptions both have.
template <class Options>
Options common_options(const Arguments& arguments, std::span<const DataSource> sources,
                       const std::string& destination) {
  if (destination == "-")
    fail<ArgumentError>("the destination must be a path; `tdstore show --json` prints rows");
  Options options{.keys = parse_keys(arguments.keys),
                  .exclude = parse_keys(arguments.exclude),
                  .overwrite = arguments.force};
  if (arguments.rows.empty() || arguments.rows.find(':') != std::string::npos) {
    options.rows = parse_rows(arguments.rows, 0);
  } else if (sources.size() == 1 && arguments.rename.empty()) {
    const int64_t rows = open_source(arguments.path, arguments, {.wants_rows = true})->rows();
    options.rows = parse_rows(arguments.rows, rows);
  } else {
    // Each source must have the position, which may count from its end.
    for (const DataSource& source : sources)
      parse_rows(arguments.rows, convert::Source::open(source, {.wants_rows = true})->rows());
    const int64_t position = *parse_integer(arguments.rows, "--rows");
    options.rows = {position, position == -1 ? std::nullopt : std::optional(position + 1)};
  }
  return options;
}

std::map<Key, Key> renames_of(const Arguments& arguments) {
  std::map<Key, Key> rename;
  for (const std::string& text : arguments.rename) {
    const size_t equals = text.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == text.size())
      fail<ArgumentError>("--rename takes OLD=NEW, such as obs=observation, not {}", quote(text));
    const Key old_key = Key::parse(text.substr(0, equals));
    if (!rename.emplace(old_key, Key::parse(text.substr(equals + 1))).second)
      fail<ArgumentError>("--rename gives {} two new names; keep one", quote_key(old_key));
  }
  return rename;
}

// If the destination is forgotten, the last source stands in its place. So only an import of one
// source in another format may replace a store.
void protect_last_path(std::span<const DataSource> sources, const std::string& destination,
                       bool is_forced) {
  for (const DataSource& source : sources) convert::check_apart(source.path(), destination);
  if (!core::is_store(os::resolve(destination))) return;
  const bool may_replace = sources.size() == 1 && !core::is_store(os::resolve(sources[0].path()));
  if (may_replace && is_forced) return;
  throw IoError(
      EEXIST,
      fmt::format("will not replace the store {}, which may be meant as a source; to merge "
                  "it, add a new path for DEST, and to replace it, {}",
                  quote(destination),
                  may_replace ? "pass --force" : "remove it first (--force is not enough)"));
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
  for (const std::string& text : arguments.jpeg) {
    const size_t equals = text.rfind('=');
    const std::string quality = equals == std::string::npos ? "" : text.substr(equals + 1);
    const int64_t number = parse_integer(quality, "--jpeg").value_or(kDefaultJpegQuality);
    if (number < 1 || number > 100)
      fail<ArgumentError>("--jpeg takes a quality from 1 to 100, not {}", quote(text));
    encodings.jpeg[Key::parse(text.substr(0, equals))] = static_cast<int>(number);
  }
  return encodings;
}

std::map<Key, DType> dtypes_of(const Arguments& arguments) {
  std::map<Key, DType> dtypes;
  for (const std::string& text : arguments.dtypes) {
    const size_t equals = text.rfind('=');
    const std::optional<DType> dtype =
        equals == std::string::npos ? std::nullopt : parse_dtype(text.substr(equals + 1));
    if (!dtype)
      fail<ArgumentError>("--dtypes takes KEY=DTYPE, such as obs=float32, not {}", quote(text));
    dtypes[Key::parse(text.substr(0, equals))] = *dtype;
  }
  return dtypes;
}

int print_conversion(const Arguments& arguments, const std::string& destination,
                     const ConvertReport& report) {
  print_warnings(report.warnings);
  if (arguments.json) {
    print_json(Json::object()
                   .add("path", json_text(destination))
                   .add("rows", json_count(report.rows))
                   .add("capacity", json_count(report.capacity)));
  } else {
    print_line(fmt::format(
        "wrote {}{}{}", report.rows ? counted(*report.rows, "row") + " to " : "", destination,
        report.capacity ? fmt::format(", of capacity {}", *report.capacity) : ""));
  }
  return kFine;
}

}  // namespace

int import_rows(const Arguments& arguments) {
  std::vector<DataSource> sources{arguments.path};
  sources.insert(sources.end(), arguments.later_paths.begin(), arguments.later_paths.end() - 1);
  const std::string& destination = arguments.later_paths.back();
  auto options = common_options<ImportOptions>(arguments, sources, destination);
  options.rename = renames_of(arguments);
  options.where = parse_where(arguments, options.rename);
  protect_last_path(sources, destination, arguments.force);
  options.store.capacity = parse_integer(arguments.capacity, "--capacity");
  const convert::EpisodeKeys marks = episode_keys(arguments);
  options.store.encodings = encodings_of(arguments);
  options.store.dtypes = dtypes_of(arguments);
  options.frames_as_jpeg = !arguments.no_jpeg;
  options.store.end_keys = marks.end_keys;
  options.store.episode_key = marks.episode_key;
  const ConvertReport report = [&] {
    ProgressLine line("importing");
    options.progress = line.callback();
    return import_data(sources, destination, options);
  }();
  return print_conversion(arguments, destination, report);
}

int export_rows(const Arguments& arguments) {
  const DataSource source(arguments.path);
  auto options = common_options<ExportOptions>(arguments, {&source, 1}, arguments.destination);
  options.where = parse_where(arguments);
  options.by_episode = arguments.by_episode;
  options.capacity = parse_integer(arguments.capacity, "--capacity");
  options.batch_size = parse_integer(arguments.batch_size, "--batch-size");
  options.alpha = parse_real(arguments.alpha, "--alpha");
  options.beta = parse_real(arguments.beta, "--beta");
  options.fps = parse_real(arguments.fps, "--fps");
  if (!arguments.format.empty()) options.format = convert::parse_format(arguments.format);
  const ConvertReport report = [&] {
    ProgressLine line("exporting");
    options.progress = line.callback();
    return export_data(arguments.path, arguments.destination, options);
  }();
  return print_conversion(arguments, arguments.destination, report);
}

}  // namespace tdstore::cli
