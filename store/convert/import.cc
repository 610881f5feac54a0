// Importing: streams the source's rows into a new store that is out of sight, through the same
// calls that any writer makes, and then puts it in place.

#include <algorithm>
#include <deque>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/convert/destination.h"
#include "store/convert/episodes.h"
#include "store/convert/loose_arrays.h"
#include "store/convert/usual_names.h"
#include "store/os/waiting.h"

namespace tdstore::convert {
namespace {

constexpr std::string_view kStoreTarget = "a store";

// Some rows of a source, as the fields of one write.
class ImportBatch {
 public:
  ImportBatch(Source& source, int64_t rows, const std::vector<Items>& items)
      : source_(source), rows_(rows), items_(items) {
    add(source.layout(), 0, {});
  }

  core::Fields fields() const { return fields_; }

 private:
  struct Values {
    std::string bytes;
    std::vector<int64_t> sizes;
  };

  // The environments of one step become consecutive rows, which moves no byte.
  std::span<const int64_t> batch_shape(const Shape& in_source) {
    Shape& shape = shapes_.emplace_back(in_source);
    if (source_.environments() > 0) shape.erase(shape.begin());
    shape.at(0) = rows_ * std::max<int64_t>(source_.environments(), 1);
    return shape;
  }

  // One piece for each element of `lists`. The value has `depth` of those levels, and is repeated
  // for the rest.
  static void add_pieces(const format::Json& value, std::span<const int64_t> lists, size_t depth,
                         Values& values) {
    for (int64_t i = 0; !lists.empty() && i < lists[0]; ++i)
      add_pieces(depth > 0 ? value.items.at(i) : value, lists.subspan(1),
                 depth - (depth > 0 ? 1 : 0), values);
    if (!lists.empty()) return;
    const std::string stored = format::value_of_json(value);
    values.bytes += stored;
    values.sizes.push_back(std::ssize(stored));
  }

  void add_values(size_t index, const Shape& batch_size, core::Field& field) {
    const Leaf& leaf = source_.leaves()[index];
    const format::Json shared =
        leaf.by_row ? format::Json()
                    : format::Json::parse(source_.read_leaf(index, Shape{0}).values[0]);
    Values& values = values_.emplace_back();
    for (int64_t row = 0; row < rows_; ++row) {
      add_pieces(leaf.by_row ? format::Json::parse(items_[index].values[row]) : shared,
                 std::span(batch_size).subspan(1), leaf.item_shape().size(), values);
    }
    field.kind = core::Field::Kind::values;
    field.shape = batch_shape(batch_size);
    field.data = values.bytes.data();
    field.sizes = values.sizes.data();
    field.rank = 1;
  }

  void add(const Node& node, int32_t parent, const Shape& batch_size) {
    const auto position = static_cast<int32_t>(fields_.size());
    core::Field& field = fields_.emplace_back(core::Field{node.name, parent});
    if (node.kind == Node::Kind::dict) {
      field.kind = core::Field::Kind::group;
      field.shape = batch_shape(node.shape);
      for (const Node& child : node.children) add(child, position, node.shape);
      return;
    }
    const size_t index = next_leaf_++;
    const Leaf& leaf = source_.leaves()[index];
    if (leaf.form == Leaf::Form::values) return add_values(index, batch_size, field);
    field.dtype = leaf.dtype;
    field.shape = batch_shape(leaf.shape);
    field.data = items_[index].data.get();
    if (leaf.form == Leaf::Form::dense) return;
    field.kind = core::Field::Kind::ragged;
    field.sizes = items_[index].sizes.data();
    field.rank = static_cast<int32_t>(leaf.rank);
    field.needs_no_declaration = true;
    if (leaf.shape.size() < batch_size.size() && leaf.shape.size() + leaf.rank > batch_size.size())
      split_pieces(index, batch_size, field);
  }

  // Stock ragged tensors have one piece to a row, and a store one to each element of the batch.
  void split_pieces(size_t index, const Shape& batch_size, core::Field& field) {
    const Leaf& leaf = source_.leaves()[index];
    const auto inner = std::span(batch_size).subspan(leaf.shape.size());
    const int64_t parts = format::byte_size(DType::uint8, inner);
    Shape& sizes = shapes_.emplace_back();
    for (int64_t piece = 0; piece < rows_ * leaf.pieces_in_item(); ++piece) {
      const std::span<const int64_t> shape = items_[index].piece_shape(leaf, piece);
      if (!format::starts_with(shape, inner))
        refuse_key(leaf.key, kStoreTarget, "it is ragged in a batch dimension");
      for (int64_t i = 0; i < parts; ++i)
        sizes.insert(sizes.end(), shape.begin() + std::ssize(inner), shape.end());
    }
    field.shape = batch_shape(batch_size);
    field.sizes = sizes.data();
    field.rank -= static_cast<int32_t>(inner.size());
  }

  Source& source_;
  int64_t rows_;
  const std::vector<Items>& items_;
  size_t next_leaf_ = 0;
  std::vector<core::Field> fields_;
  std::deque<Shape> shapes_;
  std::deque<Values> values_;
};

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

// Divides rows into episodes where no end flag does. Each episode is written as a stream of its
// own, which is then ended, so that the store gets no key that the source lacks.
class EpisodeStreams {
 public:
  // `starts` are the positions at which episodes begin. If it is empty, this does nothing.
  explicit EpisodeStreams(std::vector<int64_t> starts) : starts_(std::move(starts)) {}

  void place(Positions rows, WriteOptions& placement) {
    if (starts_.empty()) return;
    for (const int64_t row : rows) {
      placement.stream.push_back(std::ranges::upper_bound(starts_, row) - starts_.begin());
      if (open_.empty() || open_.back() != placement.stream.back())
        open_.push_back(placement.stream.back());
    }
  }

  // After a write. The newest episode may go on in the next one, unless that was the last.
  void end_finished(core::Store& store, bool was_last) {
    const auto stop = was_last || open_.empty() ? open_.end() : open_.end() - 1;
    for (const int64_t stream : std::span(open_.begin(), stop)) store.end_episode(stream);
    open_.erase(open_.begin(), stop);
  }

 private:
  std::vector<int64_t> starts_;
  std::vector<int64_t> open_;
};

// For a store that got no episodes. Nothing is said if the caller left out the keys that mark them.
void warn_of_no_episodes(const Path& from, const Source& source, const ImportOptions& options,
                         ConvertReport& report) {
  if (!options.keys.empty() || !options.exclude.empty()) {
    const std::unique_ptr<Source> whole = Source::open(from, {.wants_rows = true});
    const EpisodeKeys usual{usual_end_keys(whole->leaves())};
    const auto is_left_out = [&](const Leaf& leaf) {
      return may_mark_episodes(leaf, usual) &&
             std::ranges::count(source.leaves(), leaf.key, &Leaf::key) == 0;
    };
    if (std::ranges::any_of(whole->leaves(), is_left_out)) return;
  }
  report.warnings.push_back(fmt::format(
      "no key of {} marks episodes, so the store has none; name one with end_keys= (--end-keys) "
      "or episode_key= (--episode-key), or pass end_keys=[] if it is one long episode{}",
      quote(from.native()), episode_hint(source.leaves())));
}

}  // namespace
}  // namespace tdstore::convert

namespace tdstore {

ConvertReport import_data(const Path& from, const Path& path, const ImportOptions& options) {
  using namespace convert;
  os::before_long_work();
  check_apart(from, path);
  auto source = convert::Source::open(from, {options.keys, options.exclude, true});
  if (source->description().store)
    fail<ArgumentError>("{} is a store already; snapshot copies it", quote(from.native()));
  StoreOptions store_options = options.store;
  const bool goes_by_names =
      source->has_loose_arrays() && !store_options.end_keys && !store_options.episode_key;
  if (goes_by_names) store_options.end_keys = usual_end_keys(source->leaves());
  EpisodeStreams streams(goes_by_names ? usual_starts(*source) : std::vector<int64_t>());
  Leftovers leftovers = leftovers_of(*source, options.keys);
  if (!leftovers.keys.empty()) {
    Keys exclude = options.exclude;
    exclude.insert(exclude.end(), leftovers.keys.begin(), leftovers.keys.end());
    source = convert::Source::open(from, {options.keys, exclude, true});
  }
  const RowList rows = RowList::of(options.rows, source->rows());
  const int64_t per_row = std::max<int64_t>(source->environments(), 1);
  ConvertReport report{rows.count * per_row, options.store.capacity,
                       source->description().warnings};
  std::ranges::move(leftovers.warnings, std::back_inserter(report.warnings));
  if (!report.capacity && source->description().capacity.value_or(0) > 0)
    report.capacity = *source->description().capacity * per_row;
  if (report.capacity && *report.capacity < *report.rows) {
    fail<ArgumentError>("{} rows do not fit a capacity of {}; raise it, or choose rows= (--rows)",
                        *report.rows, *report.capacity);
  }
  const int64_t bytes = check_importable(*source, rows.count);
  Destination destination(path, Destination::Kind::store, options.overwrite);
  if (options.store.encodings == Encodings() && options.store.dtypes.empty())
    destination.check_space(bytes);

  store_options.capacity = report.capacity;
  core::Store store = core::Store::open(destination.folder().path(), Mode::create, store_options);
  const auto write = [&](Positions positions, const std::vector<Items>& items) {
    WriteOptions placement{.priority = source->priorities(positions)};
    for (int64_t i = 0; per_row > 1 && i < std::ssize(positions) * per_row; ++i)
      placement.stream.push_back(i % per_row);
    streams.place(positions, placement);
    // A scan begins with one row alone, which may be mid-episode if others came before it.
    const bool lacks_start = store.write_count() == 0 && source->first_id() + rows.start > 0;
    store.extend(ImportBatch(*source, std::ssize(positions), items).fields(), placement,
                 lacks_start);
    streams.end_finished(store, store.write_count() == *report.rows);
  };
  if (rows.count == 0) write({}, source->read({}));  // for the schema
  source->scan_rows(rows, write, {options.progress});
  if (rows.step != 1 && rows.count > 1 && store.has_episodes()) {
    report.warnings.emplace_back(
        "the chosen rows were not consecutive steps, but are now linked as if they were, so the "
        "store's episodes, slices and n-step returns differ from the source's");
  }
  if (rows.count > 0 && !store.has_episodes()) warn_of_no_episodes(from, *source, options, report);
  store.raise_max_priority(source->max_priority());
  leftovers.attrs.merge(source->attrs());
  for (const auto& [name, json] : leftovers.attrs) store.set_attr(name, json);
  store.close();
  destination.publish();
  return report;
}

}  // namespace tdstore
