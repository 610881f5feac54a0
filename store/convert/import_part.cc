#include "store/convert/import_part.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "format/file_names.h"
#include "format/shape.h"
#include "store/convert/loose_arrays.h"
#include "store/convert/reshape_tree.h"
#include "store/convert/usual_names.h"
#include "store/convert/where.h"
#include "store/lifecycle/attach.h"

namespace tdstore::convert {
namespace {

// Returns the bytes of the dense keys.
int64_t check_importable(const Source& source, int64_t rows) {
  require_rows(source, kStoreTarget);
  int64_t bytes = 0;
  for (const Leaf& leaf : source.leaves()) {
    if (leaf.form == Leaf::Form::values) continue;
    if (source.environments() > 0 &&
        !format::starts_with(leaf.item_shape(), Shape{source.environments()}))
      refuse_key(leaf.key, kStoreTarget, "it does not have an item for each environment");
    if (leaf.form == Leaf::Form::dense)
      bytes += rows * format::byte_size(leaf.dtype, leaf.item_shape());
  }
  return bytes;
}

// Foreign data that is open as a store has none.
format::Manifest manifest_at(const Path& path) {
  if (!core::is_store(path)) return {};
  const format::Manifest found =
      core::read_manifest(os::Directory::open(path / format::kStoreFolder));
  return {
      .end_keys = found.end_keys, .episode_key = found.episode_key, .encodings = found.encodings};
}

}  // namespace

ImportPart::ImportPart(DataSource data, SourceNames names, const ImportOptions& options,
                       bool is_merge)
    : data_(std::move(data)),
      names_(std::move(names)),
      opening_{.keys = names_.keys,
               .exclude = names_.exclude,
               .wants_rows = true,
               .marks_filled = false},
      is_reversed_(options.rows.step < 0) {
  const auto choose = [&] {
    ChosenRows chosen(data_, opening_, options.rows, names_.where, {.skips_evicted = true});
    source_ = std::move(chosen.source);
    rows_ = std::move(chosen.rows);
    plan_.has_gaps = chosen.has_gaps;
  };
  choose();
  Leftovers leftovers;
  if (source_->store() == nullptr) {
    marks_.emplace(*source_, names_.marks);
    plan_.marks = marks_->keys;
    leftovers = leftovers_of(*source_, names_.keys);
    opening_.exclude.insert(opening_.exclude.end(), leftovers.keys.begin(), leftovers.keys.end());
    if (!leftovers.keys.empty()) choose();
    plan_.bytes = check_importable(*source_, rows_.count);
  } else if (is_reversed_) {
    fail<ArgumentError>(
        "the rows of the store {} keep their order; give rows= (--rows) a step above 0", name());
  }
  const core::Description& found = source_->description();
  const int64_t per_row = std::max<int64_t>(source_->environments(), 1);
  source_rows_ = source_->rows();
  first_id_ = source_->first_id();
  plan_.rows = rows_.count * per_row;
  if (found.capacity.value_or(0) > 0) plan_.capacity = *found.capacity * per_row;
  plan_.attrs = std::move(leftovers.attrs);
  plan_.attrs.merge(source_->attrs());
  plan_.max_priority = source_->max_priority();
  plan_.warnings = found.warnings;
  if (marks_ && marks_->warning) plan_.warnings.push_back(*marks_->warning);
  plan_.ignores_flags = marks_ && marks_->ignores_flags;
  std::ranges::move(leftovers.warnings, std::back_inserter(plan_.warnings));
  if (!source_->leaves().empty() && (is_merge || !marks_ || !names_.rename.empty()))
    plan_names(options);
  if (options.frames_as_jpeg) plan_jpeg(options.store);
  if (is_merge) source_.reset();
}

void ImportPart::plan_jpeg(const StoreOptions& given) {
  std::vector<std::string> videos;
  for (const Leaf& leaf : source_->leaves()) {
    const Key key = name_after(names_.rename, leaf.key);
    const auto covers = [&](const Key& other) { return other.contains(key); };
    if (leaf.origin == Leaf::Origin::plain || given.encodings.jpeg.contains(key) ||
        std::ranges::any_of(given.encodings.compress, covers) ||
        std::ranges::any_of(given.encodings.ragged, covers) ||
        std::ranges::any_of(given.exclude, covers) ||
        std::ranges::any_of(given.dtypes, [&](const auto& pair) { return covers(pair.first); }))
      continue;
    plan_.encodings.jpeg[key] = kDefaultJpegQuality;
    if (leaf.origin == Leaf::Origin::video) videos.push_back(quote(key.to_string()));
  }
  if (videos.empty()) return;
  plan_.warnings.push_back(fmt::format(
      "the video frames of {} are stored as JPEG of quality {}, which is lossy; choose another "
      "quality with jpeg= (--jpeg KEY=QUALITY), or keep the decoded pixels with jpeg=[] "
      "(--no-jpeg)",
      fmt::join(videos, ", "), kDefaultJpegQuality));
}

void ImportPart::plan_names(const ImportOptions& options) {
  const std::set<Key> chosen = keys_in(source_->layout());
  std::erase_if(names_.rename, [&](const auto& pair) { return !chosen.contains(pair.first); });
  const core::Schema schema =
      marks_ ? schema_of(*source_) : *source_->store()->schema_with_late_keys();
  core::Table old_table = core::table_without_data(schema);
  const core::KeyMap renaming = core::renaming(old_table.whole(), names_.rename, data_.path());
  const core::KeyMap new_name = [&](const Key& key) {
    return chosen.contains(key) ? renaming(key) : std::nullopt;
  };
  core::EditedSchema edited = core::edit_schema(schema, new_name);
  core::Table new_table = core::table_without_data(edited.schema);
  const format::Manifest manifest =
      core::edit_manifest(marks_ ? format::Manifest{.end_keys = marks_->keys.end_keys,
                                                    .episode_key = marks_->keys.episode_key}
                                 : manifest_at(data_.path()),
                          old_table.whole(), new_name, new_table.whole());
  const StoreOptions& given = options.store;
  plan_.marks = {given.end_keys ? given.end_keys : manifest.end_keys,
                 given.episode_key ? given.episode_key : manifest.episode_key};
  if (!marks_ && plan_.marks != EpisodeKeys{manifest.end_keys, manifest.episode_key} &&
      source_->store()->has_episodes()) {
    plan_.warnings.push_back(fmt::format(
        "the rows of {} keep the episodes that it recorded, so the given end keys and episode key "
        "divide only rows that are written later",
        name()));
  }
  plan_.encodings = manifest.encodings;
  for (size_t i = 1; i < edited.schema.size(); ++i) {
    const Key key = core::key_of(edited.schema, i);
    const auto excludes = [&](const Key& excluded) { return excluded.contains(key); };
    if (!edited.schema[i].is_group && std::ranges::none_of(given.exclude, excludes))
      plan_.keys.insert(key);
  }
  for (const Key& key : marks_ ? Keys() : source_->store()->late_keys()) {
    if (const std::optional<Key> name = new_name(key); name && plan_.keys.contains(*name))
      plan_.late_keys.insert(*name);
  }
  if (!names_.rename.empty()) renamed_ = std::move(edited);
}

void ImportPart::copy_from_store(core::Store& store, const Source& source,
                                 const Progress& progress) const {
  ExtendFromOptions options{.rename = names_.rename, .progress = progress};
  if (!names_.keys.empty() || !names_.exclude.empty()) {
    for (const Leaf& leaf : source.leaves()) options.keys.push_back(leaf.key);
  }
  const std::vector<Condition> where = conditions_of(data_, names_.where);
  if (rows_.list.empty() && rows_.count == source_rows_ && where.empty()) {
    store.extend_from(*source.store(), options);
    return;
  }
  std::vector<int64_t> ids = rows_.chunk(0, rows_.count);
  for (int64_t& id : ids) id += first_id_;
  store.extend_from(*source.store(), ids, options, where);
}

void ImportPart::copy_to(core::Store& store, RowWriter& writer, const StoreOptions& options,
                         const Progress& progress) {
  const std::unique_ptr<Source> source =
      source_ ? std::move(source_) : Source::open(data_, opening_);
  if ((source->store() == nullptr) != marks_.has_value() ||
      (marks_ && source->rows() != source_rows_))
    fail<BusyError>("{} has changed since the import began; import it again", name());
  if (!marks_) return copy_from_store(store, *source, progress);

  for (size_t i = 0; i < source->leaves().size(); ++i) {
    if (options.encodings.jpeg.contains(name_after(names_.rename, source->leaves()[i].key)))
      source->keep_jpeg(i);
  }
  const RowWriter::Job job{*source, renamed_, progress};
  const bool has_gaps = rows_.step != 1 || !rows_.list.empty();
  const bool has_other_marks = plan_.marks != EpisodeKeys{options.end_keys, options.episode_key};
  if (has_other_marks && source->environments() > 0) {
    fail<SchemaError>(
        "each row of {} holds every environment, and its episodes are marked by other keys than "
        "the first source's; import it by itself, and merge that store",
        name());
  }
  if (rows_.count > 0 && source->environments() == 0 && (has_gaps || has_other_marks)) {
    if (const Episodes episodes(data_.path(), *source, *marks_); episodes.exist())
      return writer.write_runs(job, Runs(episodes, *source, rows_, is_reversed_), is_reversed_);
  }
  writer.write_rows(job, rows_, marks_->starts);
}

std::optional<std::string> ImportPart::warning_of_no_episodes() const {
  const std::unique_ptr<Source> source = Source::open(data_, opening_);
  if (!names_.keys.empty() || !names_.exclude.empty()) {
    const std::unique_ptr<Source> whole = Source::open(data_, {.wants_rows = true});
    const EpisodeKeys usual{usual_end_keys(whole->leaves())};
    const auto is_left_out = [&](const Leaf& leaf) {
      return may_mark_episodes(leaf, usual) &&
             std::ranges::count(source->leaves(), leaf.key, &Leaf::key) == 0;
    };
    if (std::ranges::any_of(whole->leaves(), is_left_out)) return std::nullopt;
  }
  return fmt::format(
      "no key of {} marks episodes, so the store has none; name one with end_keys= (--end-keys) "
      "or episode_key= (--episode-key), or pass end_keys=[] if it is one long episode{}",
      name(), episode_hint(source->leaves()));
}

}  // namespace tdstore::convert
