// Importing:
//  1. Choose each source's keys and rows. Refuse what a store cannot hold, and sources whose keys
//     differ.
//  2. Create a store that is out of sight, with the first source's episode rule and encodings.
//  3. Append one source after another: a store with extend_from, and other data with a RowWriter.
//  4. Sync the store, and put it in place.

#include <algorithm>

#include "store/convert/destination.h"
#include "store/convert/import_part.h"
#include "store/convert/read_any.h"
#include "store/convert/where.h"
#include "store/os/waiting.h"

namespace tdstore::convert {
namespace {

void require_keys_of(const ImportPart& one, const ImportPart& other) {
  const std::set<Key>& ours = one.plan().keys;
  const std::set<Key>& theirs = other.plan().keys;
  const auto lacking =
      std::ranges::find_if(ours, [&](const Key& key) { return !theirs.contains(key); });
  if (lacking == ours.end() || theirs.empty()) return;
  const auto instead =
      std::ranges::find_if(theirs, [&](const Key& key) { return !ours.contains(key); });
  fail<SchemaError>(
      "cannot merge {}, which has {}, with {}, which {}; give the keys one name with rename= "
      "(--rename OLD=NEW), or leave them out with exclude= (--exclude)",
      one.name(), quote_key(*lacking), other.name(),
      instead == theirs.end() ? "does not" : "does not, but has " + quote_key(*instead));
}

void require_late_keys_of(const ImportPart& one, const ImportPart& other) {
  for (const Key& key : one.plan().late_keys) {
    if (!other.plan().keys.contains(key) || other.plan().late_keys.contains(key)) continue;
    fail<SchemaError>(
        "cannot merge {}, in which {} is a late key, with {}, in which it is not; leave it out "
        "with exclude= (--exclude)",
        one.name(), quote_key(key), other.name());
  }
}

// The first that has keys, since a store has none before its first write.
const ImportPart& leading_part(const std::vector<ImportPart>& parts) {
  const auto found =
      std::ranges::find_if(parts, [](const ImportPart& part) { return !part.plan().keys.empty(); });
  return found == parts.end() ? parts[0] : *found;
}

StoreOptions options_for(const ImportPart::Plan& first, StoreOptions options) {
  options.end_keys = first.marks.end_keys ? first.marks.end_keys : options.end_keys;
  options.episode_key = first.marks.episode_key ? first.marks.episode_key : options.episode_key;
  Encodings& encodings = options.encodings;
  if (encodings.ragged.empty()) encodings.ragged = first.encodings.ragged;
  if (encodings.dedup.empty()) encodings.dedup = first.encodings.dedup;
  if (encodings.frame_stack.empty()) encodings.frame_stack = first.encodings.frame_stack;
  if (encodings.compress.empty()) encodings.compress = first.encodings.compress;
  encodings.jpeg.insert(first.encodings.jpeg.begin(), first.encodings.jpeg.end());
  return options;
}

void copy_parts(std::vector<ImportPart>& parts, core::Store& store, const StoreOptions& options,
                int64_t total, const Progress& progress) {
  RowWriter writer(store);
  int64_t before = 0;
  for (ImportPart& part : parts) {
    // A source counts its own rows, each of which may hold several environments.
    const int64_t share = part.plan().rows;
    const Progress of_all = [&](int64_t done, int64_t count) {
      progress(before + std::min(share, done * std::max<int64_t>(share / count, 1)), total);
    };
    try {
      part.copy_to(store, writer, options, progress && parts.size() > 1 ? of_all : progress);
    } catch (const SchemaError& error) {
      if (&part == parts.data()) throw;
      fail<SchemaError>("cannot merge {} with the sources before it: {}", part.name(),
                        error.what());
    }
    before += share;
  }
}

void copy_attrs(const std::vector<ImportPart>& parts, core::Store& store, ConvertReport& report) {
  Attrs attrs;
  std::set<std::string> disputed;
  for (const ImportPart& part : parts) {
    store.raise_max_priority(part.plan().max_priority);
    for (const auto& [name, json] : part.plan().attrs) {
      if (attrs.emplace(name, json).first->second == json || !disputed.insert(name).second)
        continue;
      report.warnings.push_back(
          fmt::format("the attribute {} keeps its first value, although {} has another",
                      quote(name), part.name()));
    }
  }
  for (const auto& [name, json] : attrs) store.set_attr(name, json);
}

}  // namespace
}  // namespace tdstore::convert

namespace tdstore {

ConvertReport import_data(const Path& source, const Path& dest, const ImportOptions& options) {
  return import_data({DataSource(source)}, dest, options);
}

ConvertReport import_data(std::initializer_list<DataSource> sources, const Path& dest,
                          const ImportOptions& options) {
  return import_data(std::span(sources.begin(), sources.size()), dest, options);
}

ConvertReport import_data(std::span<const DataSource> sources, const Path& dest,
                          const ImportOptions& options) {
  using namespace convert;
  os::before_long_work();
  const RememberTrees remember;
  if (sources.empty()) fail<ArgumentError>("an import needs at least one source, but got none");
  for (const DataSource& source : sources) check_apart(source.path(), dest);
  const bool is_merge = sources.size() > 1;
  std::vector<SourceNames> names = names_in(sources, options);
  std::vector<ImportPart> parts;
  ConvertReport report{.capacity = options.store.capacity};
  int64_t rows = 0;
  int64_t bytes = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const ImportPart& part = parts.emplace_back(sources[i], std::move(names[i]), options, is_merge);
    require_keys_of(leading_part(parts), part);
    require_keys_of(part, leading_part(parts));
    require_late_keys_of(leading_part(parts), part);
    require_late_keys_of(part, leading_part(parts));
    rows += part.plan().rows;
    bytes += part.plan().bytes;
    for (const std::string& warning : part.plan().warnings) {
      if (std::ranges::count(report.warnings, warning) == 0) report.warnings.push_back(warning);
    }
    os::check_interrupt();
  }
  const ImportPart& first = leading_part(parts);
  const auto has_filter = [&](const DataSource& data) { return is_filtered(data, options.where); };
  const std::string all = is_merge ? "the sources" : first.name();
  if (rows == 0 && std::ranges::any_of(sources, has_filter)) refuse_no_match(all, options.where);
  if (rows == 0 && std::ranges::any_of(parts, &ImportPart::Plan::has_gaps, &ImportPart::plan))
    fail<EmptyError>("every chosen row of {} is hidden; unhide() some", all);
  if (!options.frames_as_jpeg && !first.plan().encodings.jpeg.empty()) {
    report.warnings.push_back(fmt::format(
        "the rows of a store keep their encodings, so the JPEG keys of {} stay JPEG; to decode "
        "them, export the store and import that export",
        first.name()));
  }
  if (!report.capacity && !is_merge) report.capacity = first.plan().capacity;
  if (report.capacity && *report.capacity < rows) {
    fail<ArgumentError>("{} rows do not fit a capacity of {}; raise it, or choose rows= (--rows)",
                        rows, *report.capacity);
  }

  StoreOptions store_options = options_for(first.plan(), options.store);
  if (std::ranges::any_of(parts, [](const ImportPart& part) { return part.plan().ignores_flags; }))
    store_options.end_keys.emplace();
  store_options.capacity = report.capacity;
  Destination destination(dest, Destination::Kind::store, options.overwrite);
  if (store_options.encodings == Encodings() && store_options.dtypes.empty())
    destination.check_space(bytes);
  core::Store store = core::Store::open(destination.folder().path(), Mode::create, store_options);
  copy_parts(parts, store, store_options, rows, options.progress);
  copy_attrs(parts, store, report);
  report.rows = store.size();
  std::ranges::move(store.take_warnings(), std::back_inserter(report.warnings));
  if (options.rows.step != 1 && rows > 1 && store.has_episodes()) {
    report.warnings.emplace_back(
        "the chosen rows are not consecutive steps, so the store's episodes are split wherever a "
        "step is missing, and no slice or n-step return crosses such a gap");
  }
  if (rows > 0 && !store.has_episodes()) {
    if (std::optional<std::string> warning = first.warning_of_no_episodes())
      report.warnings.push_back(std::move(*warning));
  }
  store.close();
  destination.publish();
  return report;
}

}  // namespace tdstore
