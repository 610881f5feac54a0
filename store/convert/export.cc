// Exporting:
//  1. Choose the keys and the rows, and refuse what the format cannot hold.
//     If conditions or hiding would join steps that were not consecutive, label the rows.
//  2. Stream the rows, oldest first and each one whole, into a destination that is out of sight.
//  3. If writers evict a row before it is read, start again from a snapshot, which holds them back.
//     Do the same if conditions chose the rows and any row has been updated since.
//  4. Warn if the exported keys do not mark the episodes that the source has.
//  5. Sync the result, and put it in place.

#include <fmt/ranges.h>

#include <algorithm>
#include <functional>

#include "format/file_names.h"
#include "format/shape.h"
#include "store/convert/episode_check.h"
#include "store/convert/episodes.h"
#include "store/convert/formats.h"
#include "store/convert/libraries.h"
#include "store/convert/read_any.h"
#include "store/convert/runs.h"
#include "store/convert/usual_names.h"
#include "store/convert/where.h"
#include "store/convert/writers.h"
#include "store/os/waiting.h"
#include "store/schema/key_names.h"

namespace tdstore::convert {
namespace {

struct StaleChoice : std::exception {};

Destination::Kind kind_for(Format format) {
  switch (format) {
    case Format::memmap: return Destination::Kind::save;
    case Format::torchrl: return Destination::Kind::checkpoint;
    case Format::zarr: return Destination::Kind::zarr;
    case Format::lerobot: return Destination::Kind::lerobot;
    default: return Destination::Kind::file;
  }
}

bool needs_library(Format format) { return format >= Format::hdf5; }

void require_one_environment(const Source& source) {
  if (source.environments() > 0)
    fail<ArgumentError>("each row holds several environments; import it, and export the store");
}

// The rows that the episodes of `data` divide. The chosen arrays of a loose file may have another
// number.
int64_t steps_in(const DataSource& data, const Source& source) {
  return source.has_loose_arrays() ? Source::open(data, {.wants_rows = true})->rows()
                                   : source.rows();
}

// The observation that follows the last action is no step, so no episode has it.
Runs runs_of(const DataSource& data, const Episodes& episodes, ChosenRows& chosen,
             bool is_reversed) {
  if (const int64_t steps = steps_in(data, *chosen.source); steps < chosen.source->rows())
    chosen.rows = chosen.rows.within(0, steps);
  return {episodes, *chosen.source, chosen.rows, is_reversed};
}

// For a format that lists its episodes. Puts each run of consecutive steps together, and returns
// where each ends. Empty if the source has no episodes, and the format can do without.
std::vector<int64_t> order_by_episode(const DataSource& data, ChosenRows& chosen, Format format) {
  require_one_environment(*chosen.source);
  const Episodes episodes(data);
  if (!episodes.exist() && format != Format::lerobot) return {};
  if (!episodes.exist()) {
    fail<SchemaError>(
        "a LeRobot dataset needs episodes, but {} has none; import it with end_keys= (--end-keys) "
        "or episode_key= (--episode-key), and export that store",
        quote(data.path().native()));
  }
  const Runs runs = runs_of(data, episodes, chosen, false);
  std::vector<int64_t> positions;
  std::vector<int64_t> ends;
  for (const Runs::Run& run : runs.all()) {
    std::ranges::copy(runs.rows_of(run), std::back_inserter(positions));
    ends.push_back(run.stop);
  }
  chosen.rows = RowList::of(std::move(positions));
  return ends;
}

void require_choice_of_rows(const Source& source) {
  if (!source.has_rows())
    fail<ArgumentError>("the source has no batch dimension, so it has no rows to choose from");
  for (const Leaf& leaf : source.leaves()) {
    if (leaf.in_stack)
      refuse_key(leaf.key, "a choice of rows", "the members of its lazy stack differ in keys");
  }
}

// An array such as "episode_ends" describes all of the source's rows, and is exported unchanged.
void warn_of_whole_arrays(const Source& source, ConvertReport& report) {
  std::vector<std::string> names;
  for (const Leaf& leaf : source.leaves()) {
    if (!leaf.by_row && !leaf.shape.empty()) names.push_back(quote(leaf.key.to_string()));
  }
  if (names.empty()) return;
  report.warnings.push_back(fmt::format(
      "these arrays do not have an item for each step, so they are exported whole, and may not fit "
      "the chosen rows: {:.400}; leave them out with exclude= (--exclude)",
      fmt::format("{}", fmt::join(names, ", "))));
}

// Whether the caller has left out every key that could mark episodes, and so wants none.
bool leaves_marks_out(const ExportOptions& options, const MarkedEpisodes& marked) {
  return !marked.has_flags() && !marked.has_labels() &&
         !(options.keys.empty() && options.exclude.empty());
}

// Whether a reader who goes by the exported keys would find other episodes than these runs.
bool needs_labels(ChosenRows& chosen, const Runs& runs, const ExportOptions& options,
                  Format format) {
  Source& source = *chosen.source;
  MarkedEpisodes marked(source.leaves(), format);
  if (leaves_marks_out(options, marked)) return false;
  source.scan_some(std::bind_front(&MarkedEpisodes::reads, &marked), chosen.rows,
                   std::bind_front(&MarkedEpisodes::add, &marked), {});
  EpisodeDigest digest;
  for (const Runs::Run& run : runs.all()) {
    const Positions steps = runs.rows_of(run);
    digest.add(steps.front(), steps.back(), std::ssize(steps));
  }
  return marked.finish() != digest;
}

// Orders and labels the rows, if an export by episode or by conditions needs that. Returns the
// episodes that a reader should then find.
std::optional<EpisodeDigest> label_runs(const DataSource& data, ChosenRows& chosen,
                                        const ExportOptions& options, Format format,
                                        ConvertReport& report) {
  using Order = LabelledRows::Order;
  require_one_environment(*chosen.source);
  const Episodes episodes(data);
  // Flags that mean nothing to the source, such as "terminals", mark episodes in a flat file.
  const bool goes_by_positions = !options.by_episode && !episodes.exist();
  if (goes_by_positions && !MarkedEpisodes(chosen.source->leaves(), format).has_flags())
    return std::nullopt;
  const Order order = options.by_episode      ? Order::by_episode
                      : options.rows.step < 0 ? Order::newest_first
                                              : Order::oldest_first;
  if (options.by_episode && options.rows.step < 0) {
    report.warnings.emplace_back(
        "an export by episode has each episode's steps oldest first, so the negative step only "
        "chooses the rows and does not reverse them");
  }
  const Runs runs = goes_by_positions
                        ? Runs(*chosen.source, chosen.rows)
                        : runs_of(data, episodes, chosen, order == Order::newest_first);
  const bool must_label = chosen.has_gaps && (options.by_episode || goes_by_positions
                                                  ? runs.has_gaps()
                                                  : needs_labels(chosen, runs, options, format));
  if (!must_label && !options.by_episode) return std::nullopt;
  const bool has_labels =
      std::ranges::count(chosen.source->leaves(), core::default_episode_key(), &Leaf::key) > 0;
  if (must_label && (has_labels || !options.by_episode)) {
    report.warnings.push_back(fmt::format(
        "{} collector/traj_ids, which now labels each run of consecutive steps, since the chosen "
        "rows would otherwise join steps that were not consecutive",
        has_labels ? "replaced the values of" : "added the key"));
  }
  LabelledRows labelled(std::move(chosen.source), runs, order, must_label);
  chosen.source = std::move(labelled.source);
  chosen.rows = {.count = chosen.rows.count};
  return goes_by_positions ? std::nullopt : std::optional(labelled.digest);
}

// Why a reader of the export would not find the source's episodes, if it would not. `actual` are
// the source's, where they are known.
std::optional<std::string> episode_warning(const Export& job, Format format, bool added_labels,
                                           const std::optional<EpisodeDigest>& actual,
                                           MarkedEpisodes& marked) {
  const ExportOptions& options = job.options;
  const bool is_checkpoint = format == Format::torchrl;
  const bool has_marks = marked.has_flags() || marked.has_labels();
  const bool has_own_labels =
      !added_labels &&
      std::ranges::count(job.source.leaves(), core::default_episode_key(), &Leaf::key) > 0;
  const char* remedy = has_own_labels ? " and without collector/traj_ids (--exclude)" : "";
  if (has_marks && job.source.environments() > 1 && !is_checkpoint) {
    return "each row holds several environments, whose episodes an import of this export would "
           "not tell apart; import the source, and export that store by episode";
  }
  if (!actual) {
    if (job.rows.step == 1 || job.rows.count < 2 || !has_marks) return std::nullopt;
    return fmt::format(
        "the chosen rows are not consecutive steps, so the export's keys do not mark the source's "
        "episodes; export with by_episode=True (--by-episode){}, which labels each run of "
        "consecutive steps",
        remedy);
  }
  // TorchRL's samplers end an episode wherever the label changes.
  if (actual->is_interleaved() && (is_checkpoint || (marked.has_flags() && !marked.has_labels()))) {
    return "the episodes of several streams are interleaved, so an import or a slice sampler would "
           "mix them up; by_episode=True (--by-episode) keeps each together";
  }
  if (leaves_marks_out(options, marked) || marked.finish() == *actual) return std::nullopt;
  if (added_labels) {
    return "a flag is set in the middle of an episode, so an import would split it there; import "
           "with end_keys=[], or copy the store with snapshot";
  }
  return fmt::format(
      "the exported keys do not mark where each episode ends, so an import or a slice sampler "
      "would join or split some; export with by_episode=True (--by-episode){}, which labels each "
      "row with its episode",
      remedy);
}

void write_rows(const Export& job, Format format, const std::vector<int64_t>& episode_ends) {
  if (needs_library(format)) return write_with_library(job, format, episode_ends);
  switch (format) {
    case Format::npz: return write_npz(job);
    case Format::safetensors: return write_safetensors(job);
    case Format::jsonl: return write_json_lines(job);
    case Format::torchrl: return write_checkpoint(job);
    default:
      const auto files =
          format == Format::tdz ? archive_files(job.destination) : folder_files(job.destination);
      write_memmap_tree(job, *files, "", {});
      files->finish();
  }
}

void check_exportable(const Export& job, Format format) {
  int64_t bytes = 0;
  for (const Leaf& leaf : job.source.leaves()) {
    if (leaf.form == Leaf::Form::opaque) refuse_key(leaf.key, "an export", leaf.why);
    if (leaf.form == Leaf::Form::dense) bytes += format::byte_size(leaf.dtype, job.shape_of(leaf));
  }
  for_each_entry(job.source.layout(), [](const Key& key, const Node& /*node*/) {
    if (!format::is_utf8(key.to_string())) refuse_key(key, "an export", "it is not UTF-8");
  });
  if (!needs_library(format)) job.destination.check_space(bytes);  // those may compress
}

void write_format(const DataSource& data, Format format, const Destination& destination,
                  const ExportOptions& options, ConvertReport& report) {
  const bool is_stock = format == Format::memmap || format == Format::tdz;
  const bool keeps_shapes = format == Format::npz || format == Format::safetensors;
  const bool has_filter = is_filtered(data, options.where);
  const bool is_whole = !options.rows.start && !options.rows.stop && options.rows.step == 1 &&
                        !options.by_episode && !has_filter;
  ChosenRows chosen(data,
                    {.keys = options.keys,
                     .exclude = options.exclude,
                     .wants_rows = !is_stock || !is_whole,
                     .keeps_shapes = keeps_shapes && is_whole},
                    options.rows, options.where, {});
  const std::unique_ptr<Source>& source = chosen.source;
  const RowList& rows = chosen.rows;
  if (!is_whole) require_choice_of_rows(*source);
  if (has_filter && rows.count == 0) refuse_no_match(quote(data.path().native()), options.where);
  if (chosen.has_gaps && rows.count == 0)
    fail<EmptyError>("every chosen row of {} is hidden; unhide() some",
                     quote(data.path().native()));
  const size_t source_leaves = source->leaves().size();
  std::optional<EpisodeDigest> actual;
  std::vector<int64_t> episode_ends;
  if (format == Format::zarr || format == Format::lerobot) {
    require_rows(*source, "an export");
    episode_ends = order_by_episode(data, chosen, format);
  }
  const bool has_every_row = rows.count == source->rows() && rows.step == 1;
  if (!has_every_row) warn_of_whole_arrays(*source, report);
  const bool knows_episodes =
      source->description().store || !source->listed_episodes().starts.empty() ||
      (!has_every_row && source->has_loose_arrays() && !usual_start_flag(source->leaves()) &&
       !usual_starts(*source).empty());
  if (episode_ends.empty() && (options.by_episode || chosen.has_gaps)) {
    actual = label_runs(data, chosen, options, format, report);
  } else if (episode_ends.empty() && knows_episodes && rows.step == 1) {
    if (const Episodes episodes(data);
        episodes.exist() && steps_in(data, *source) == source->rows())
      actual = digest_of(episodes, *source, rows);
  }
  if (source->has_rows()) report.rows = rows.count;
  std::ranges::copy(source->description().warnings, std::back_inserter(report.warnings));
  Export job{*source, rows, options, destination, report};
  check_exportable(job, format);
  MarkedEpisodes marked(source->leaves(), format);
  if (actual) job.observer = std::bind_front(&MarkedEpisodes::add, &marked);
  write_rows(job, format, episode_ends);
  if (chosen.may_be_stale()) throw StaleChoice();
  if (!episode_ends.empty()) return;
  const bool added_labels = source->leaves().size() > source_leaves;
  if (std::optional<std::string> text = episode_warning(job, format, added_labels, actual, marked))
    report.warnings.push_back(std::move(*text));
}

ConvertReport export_from_snapshot(const DataSource& source, const Path& path, Format format,
                                   const ExportOptions& options) {
  ConvertReport report;
  Destination destination(path, kind_for(format), options.overwrite);
  const Path copy = destination.folder().path_of(format::kStoreFolder);  // which no key can be
  const RowReport kept = open_for_snapshot(source.path(), report.warnings)
                             .snapshot(copy, {.progress = options.progress});
  for (const IdRange& ids : kept.dropped)
    report.warnings.push_back(
        fmt::format("{} rows were overwritten before they were read", ids.size()));
  // A snapshot keeps the ids of rows and episodes, so a subset's rule means the same in it.
  write_format(source.engine()
                   ? DataSource(core::Subset(core::Store::open(copy), source.engine()->rule()))
                   : DataSource(copy),
               format, destination, options, report);
  destination.folder().remove(format::kStoreFolder);
  destination.publish();
  return report;
}

}  // namespace

Shape Export::shape_of(const Leaf& leaf) const {
  return leaf.by_row ? format::with_rows(rows.count, leaf.item_shape()) : leaf.shape;
}

void refuse_bytes(const Leaf& leaf, const Items& items, std::string_view target) {
  if (items.has_bytes) refuse_key(leaf.key, target, "it holds bytes, which only a store can hold");
}

void Export::require_dense(std::string_view target) const {
  const std::vector<Leaf>& leaves = source.leaves();
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = leaves[i];
    if (leaf.form == Leaf::Form::dense) continue;
    if (leaf.form == Leaf::Form::values && leaf.by_row) {
      // Before other formats are recommended, make sure that they would take it.
      const auto look = [&](Positions /*rows*/, const std::vector<Items>& items) {
        refuse_bytes(leaf, items[i], target);
      };
      source.scan_some([&](size_t other) { return other == i; }, rows, look,
                       {.skips_evicted = true});
    }
    const bool fits_tensordict = leaf.form == Leaf::Form::values || leaf.shape.size() == 1;
    refuse_key(leaf.key, target,
               fmt::format("it is {}, which {} can hold", leaf.type_name(),
                           fits_tensordict ? "memmap, tdz and jsonl" : "jsonl"));
  }
}

}  // namespace tdstore::convert

namespace tdstore {

ConvertReport export_data(const Path& source, const Path& dest, const ExportOptions& options) {
  return core::export_source(source, dest, options);
}

ConvertReport core::export_source(const DataSource& source, const Path& path,
                                  const ExportOptions& options) {
  using namespace convert;
  os::before_long_work();
  check_apart(source.path(), path);
  const Format format = options.format ? *options.format : format_of(path);
  if (format != Format::torchrl &&
      (options.capacity || options.batch_size || options.alpha || options.beta))
    fail<ArgumentError>("a capacity, a batch size, alpha and beta are only for the torchrl format");
  if (options.fps && format != Format::lerobot)
    fail<ArgumentError>("a frame rate is only for the lerobot format");
  if (needs_library(format)) require_library_to_write(name_of(format));
  const RememberTrees remember;
  try {
    ConvertReport report;
    Destination destination(path, kind_for(format), options.overwrite);
    write_format(source, format, destination, options, report);
    destination.publish();
    return report;
  } catch (const EvictedError&) {
    return export_from_snapshot(source, path, format, options);
  } catch (const StaleChoice&) {
    return export_from_snapshot(source, path, format, options);
  }
}

}  // namespace tdstore
