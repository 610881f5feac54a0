#include "store/view/look.h"

#include <algorithm>

#include "format/shape.h"
#include "store/convert/json_values.h"
#include "store/convert/where.h"
#include "store/lifecycle/attach.h"
#include "store/schema/numbers.h"
#include "tdstore/core/steps.h"

namespace tdstore::view {

using convert::Items;
using convert::Positions;
using convert::RowList;
using convert::Source;

Look::Look(Path path) : path_(std::move(path)) {
  if (core::is_store(os::resolve(path_))) {
    episodes_.emplace(DataSource(core::Subset(onlooker_.emplace(path_).store())));
    refresh();
    return;
  }
  take_source(Source::open(path_, {.wants_rows = true}));
}

void Look::refresh() {
  if (onlooker_)
    take_source(
        Source::open(DataSource(core::Subset(onlooker_->store())), {.marks_filled = false}));
}

void Look::take_source(std::unique_ptr<Source> source) {
  source_ = std::move(source);
  keys_ = source_->leaves();
  if (source_->environments() == 0) return;
  for (Leaf& key : keys_) {
    key.by_row &=
        key.form == Leaf::Form::dense && key.shape.size() > 1 && key.shape[1] == environments();
    if (!key.by_row) continue;
    key.shape[1] *= key.shape[0];
    key.shape.erase(key.shape.begin());
  }
}

core::Description Look::describe() const {
  return onlooker_ ? onlooker_->describe() : source_->description();
}

IdRange Look::ids() const {
  return {source_->first_id() * environments(),
          (source_->first_id() + source_->rows()) * environments()};
}

std::map<Key, Usage> Look::usage() const {
  std::map<Key, Usage> usage;
  if (onlooker_) {
    for (const Usage& key : onlooker_->store().usage()) usage[key.key] = key;
    return usage;
  }
  for (const Leaf& key : keys_) {
    if (key.form != Leaf::Form::dense) continue;
    const int64_t bytes = format::byte_size(key.dtype, key.shape);
    usage[key.key] = {key.key, bytes, bytes};
  }
  return usage;
}

std::vector<int64_t> Look::hidden_among(IdRange ids) const {
  return onlooker_ ? onlooker_->hidden_among(ids) : std::vector<int64_t>();
}

std::optional<std::vector<int64_t>> Look::take_changed_ids() {
  return onlooker_ ? onlooker_->take_changed_ids() : std::vector<int64_t>();
}

bool Look::has_episodes() {
  if (!episodes_) {
    episodes_.emplace(path_, *source_, convert::EpisodeMarks(*source_, {}));
    if (!episodes_->exist()) return false;
    for (const Episode& episode : episodes_->all()) listed_.push_back(episode);
  }
  return episodes_->exist();
}

std::vector<Episode> Look::episodes(IdRange ids) {
  if (!has_episodes()) return {};
  if (!onlooker_) {
    return {std::ranges::lower_bound(listed_, ids.start, {}, &Episode::id),
            std::ranges::lower_bound(listed_, std::max(ids.start, ids.stop), {}, &Episode::id)};
  }
  std::vector<Episode> all;
  for (std::vector<Episode> page; !(page = onlooker_->store().take_episodes(ids, false)).empty();)
    all.insert(all.end(), page.begin(), page.end());
  return all;
}

convert::Returns Look::returns() {
  has_episodes();
  return {*source_, episodes_.value()};
}

std::vector<int64_t> Look::rows_of(const Episode& episode) {
  const RowList positions = episodes_.value().rows_of(episode, *source_);
  std::vector<int64_t> rows = positions.chunk(0, positions.count);
  for (int64_t& row : rows)
    row = (row + source_->first_id()) * environments() + episode.id % environments();
  return rows;
}

int64_t Look::episode_of(int64_t row) {
  positions_of({&row, 1});
  if (onlooker_)
    return *reinterpret_cast<const int64_t*>(onlooker_->store().locate({&row, 1}).episodes.get());
  has_episodes();
  const int64_t step = row / environments();
  for (const Episode& episode : listed_) {
    if (episode.first_id <= step && step <= episode.last_id &&
        std::ranges::count(rows_of(episode), row) > 0)
      return episode.id;
  }
  fail<OutOfRangeError>("row {} of {} is in no episode", row, quote(path_.native()));
}

RowList Look::positions_of(std::span<const int64_t> rows) const {
  const IdRange live = onlooker_ ? onlooker_->store().ids() : ids();
  std::vector<int64_t> positions;
  positions.reserve(rows.size());
  for (const int64_t row : rows) {
    if (row < 0 || row >= live.stop)
      fail<OutOfRangeError>("{} has no row {}", quote(path_.native()), row);
    if (row < live.start)
      fail<EvictedError>("row {} has been evicted from {}", row, quote(path_.native()));
    positions.push_back(row / environments() - source_->first_id());
  }
  return RowList::of(std::move(positions));
}

void Look::scan_rows(size_t key, const RowList& positions, const Source::RowVisitor& visit,
                     bool skips_evicted) {
  for (size_t other = 0; other < keys_.size(); ++other) source_->skip(other, other != key);
  source_->scan_rows(positions, visit, {.skips_evicted = skips_evicted});
}

Look::Numbers Look::numbers(size_t key, std::span<const int64_t> rows, int64_t width) {
  const Leaf& leaf = keys_.at(key);
  const int64_t row_bytes = format::byte_size(leaf.dtype, leaf.item_shape());
  const RowList positions = positions_of(rows);
  // This comes first, since a filled row never changes.
  const RowList filled = convert::filled_rows(*source_, positions, {leaf.key});
  Numbers numbers{std::vector<double>(rows.size() * width), std::vector<uint8_t>(rows.size())};
  int64_t row = 0;
  scan_rows(
      key, filled,
      [&](Positions some, const std::vector<Items>& items) {
        for (int64_t i = 0; i < std::ssize(some); ++i, ++row) {
          while (positions[row] != some[i]) ++row;
          const int64_t item = i * environments() + rows[row] % environments();
          core::to_doubles(leaf.dtype, items[key].data.get() + item * row_bytes,
                           std::span(numbers.values).subspan(row * width, width));
          numbers.is_filled[row] = 1;
        }
      },
      false);
  return numbers;
}

std::optional<Items> Look::read_row(size_t key, int64_t row) {
  const RowList position = positions_of({&row, 1});
  if (convert::filled_rows(*source_, position, {keys_.at(key).key}).count == 0) return std::nullopt;
  Items items = source_->read_leaf(key, position.list);
  items.bytes /= environments();
  items.data = {items.data, items.data.get() + row % environments() * items.bytes};
  return items;
}

std::optional<std::string> Look::text(size_t key, int64_t row, int64_t most_elements) {
  const Leaf& leaf = keys_.at(key);
  // A key without a shape has one value for all the rows.
  const std::optional<Items> items =
      leaf.shape.empty() ? source_->read_leaf(key, std::array<int64_t, 1>{0}) : read_row(key, row);
  if (!items) return std::nullopt;
  std::string text;
  convert::ItemWriter(leaf, *items,
                      {.is_json = false, .is_rounded = true, .most_elements = most_elements})
      .append_next(text);
  return text;
}

// A few rows from all over the source set the brightness, so that it does not change with each
// frame. A frame that has other values widens it for itself.
std::optional<std::vector<convert::Rgb>> Look::frames(size_t key, int64_t row) {
  constexpr int64_t kSampledRows = 4;
  const Leaf& leaf = keys_.at(key);
  const convert::ImageLayout image = convert::ImageLayout::of(leaf, false).value();
  const int64_t elements = image.pixels() * image.channels;
  const std::optional<Items> items = read_row(key, row);
  if (!items) return std::nullopt;
  const auto [usual, is_new] = brightness_.try_emplace(leaf.key);
  for (int64_t i = 0; is_new && i < kSampledRows; ++i) {
    try {
      if (const auto sampled = read_row(key, ids().stop - 1 - ids().size() * i / kSampledRows))
        usual->second.cover(leaf.dtype, sampled->data.get(), elements);
    } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): fewer rows will do
    }
  }
  convert::Brightness brightness = usual->second;
  brightness.cover(leaf.dtype, items->data.get(), elements);
  return draw_frames(image, brightness.settled(leaf.dtype), leaf.dtype, items->data.get());
}

void Look::scan(size_t key, IdRange items, const Visitor& visit) {
  const Leaf& leaf = keys_.at(key);
  if (!leaf.by_row) {
    const RowList all{items.start, std::min(items.stop, leaf.items()) - items.start};
    visit(source_->read_leaf(key, all.chunk(0, all.count)),
          [&](int64_t item) { return items.start + item; });
    return;
  }
  const int64_t first_id = source_->first_id();
  const std::vector<int64_t> hidden = hidden_among(items);
  std::vector<int64_t> visible;
  // A row of several environments goes with the first of its ids.
  const auto rows_below = [&](int64_t id) { return (id + environments() - 1) / environments(); };
  for (int64_t row = std::max(rows_below(items.start), first_id);
       row < rows_below(std::min(items.stop, ids().stop)); ++row) {
    if (!std::ranges::binary_search(hidden, row)) visible.push_back(row - first_id);
  }
  scan_rows(
      key, convert::filled_rows(*source_, RowList::of(std::move(visible)), {leaf.key}),
      [&](Positions some, const std::vector<Items>& read) {
        visit(read[key], [&](int64_t item) {
          return (first_id + some[item / environments()]) * environments() + item % environments();
        });
      },
      true);
}

}  // namespace tdstore::view
