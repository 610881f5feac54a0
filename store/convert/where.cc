#include "store/convert/where.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "format/encoded.h"
#include "format/json.h"
#include "store/convert/reshape_tree.h"
#include "store/subsets/row_test.h"

namespace tdstore::convert {
namespace {

// Which arrays of a loose file are open decides how many steps it has. With only its observations,
// it has one more, which is no step.
std::unique_ptr<Source> open_tested(const DataSource& data, const Source& source,
                                    const Keys& keys) {
  if (!source.has_loose_arrays()) return Source::open(data, {.keys = keys, .wants_rows = true});
  for (const Keys& opened : {Keys(), keys}) {
    std::unique_ptr<Source> tested = Source::open(data, {.keys = opened, .wants_rows = true});
    if (tested->rows() != source.rows() && tested->rows() + 1 != source.rows()) continue;
    Node layout = tested->layout();
    choose_keys(layout, keys, {}, data.path());  // which suggests a key for one that is mistyped
    return tested;
  }
  fail<SchemaError>("the chosen keys of {} have {} rows, unlike the keys that the conditions test",
                    quote(data.path().native()), source.rows());
}

// Presents the tested keys of some rows to the engine, as a batch.
class TestedRows {
 public:
  TestedRows(Source& source, const Keys& keys)
      : source_(source), schema_(std::make_shared<core::Schema>(schema_of(source))) {
    std::map<Key, size_t> entries;
    for (size_t i = 1; i < schema_->size(); ++i) entries[core::key_of(*schema_, i)] = i;
    for (size_t i = 0; i < source.leaves().size(); ++i) {
      const Leaf& leaf = source.leaves()[i];
      const bool is_tested = std::binary_search(keys.begin(), keys.end(), leaf.key);
      source.skip(i, !is_tested);
      if (is_tested && entries.contains(leaf.key)) tested_.emplace_back(i, entries[leaf.key]);
    }
    for (const Key& key : keys) {
      if (!entries.contains(key)) {
        fail<SchemaError>(
            "a condition needs a key with one value in each row, but {} has no readable value for "
            "each of the {} rows",
            quote_key(key), source.rows());
      }
    }
  }

  const core::Schema& schema() const { return *schema_; }

  core::Batch batch(int64_t rows, const std::vector<Items>& items) const {
    core::Batch batch{schema_, rows, std::vector<Bytes>(schema_->size()),
                      std::vector<Bytes>(schema_->size())};
    for (const auto& [index, entry] : tested_) {
      const Leaf& leaf = source_.leaves()[index];
      batch.columns[entry] = items[index].data;
      if (leaf.form != Leaf::Form::values) continue;
      const Items shared = leaf.by_row ? Items() : source_.read_leaf(index, Shape{0});
      const auto bytes = std::make_shared<std::string>();
      const auto sizes = std::make_shared<Shape>();
      for (int64_t row = 0; row < rows; ++row) {
        const std::string piece =
            only_piece(leaf, leaf.by_row ? items[index].values[row] : shared.values[0]);
        *bytes += piece;
        sizes->push_back(std::ssize(piece));
      }
      batch.columns[entry] = {bytes, reinterpret_cast<std::byte*>(bytes->data())};
      batch.sizes[entry] = {sizes, reinterpret_cast<std::byte*>(sizes->data())};
    }
    return batch;
  }

  // The one value of an item, as a store would hold it.
  static std::string only_piece(const Leaf& leaf, std::string_view item) {
    const format::Json json = format::Json::parse(item);
    const format::Json* value = &json;
    for (size_t i = 0; i < leaf.item_shape().size() && !value->items.empty(); ++i)
      value = value->items.data();
    return format::value_of_json(*value);
  }

 private:
  Source& source_;
  std::shared_ptr<const core::Schema> schema_;
  std::vector<std::pair<size_t, size_t>> tested_;  // each key's leaf, and its entry
};

std::string condition_text(const Condition& condition) {
  std::vector<std::string> values;
  for (const Operand& operand : condition.operands) {
    const auto* text = std::get_if<std::string>(&operand.value);
    const auto plain = [](const auto& value) { return fmt::format("{}", value); };
    values.push_back(text != nullptr ? quote(*text) : std::visit(plain, operand.value));
  }
  const std::string list = fmt::format("{}", fmt::join(values, ", "));
  return fmt::format("{} {} {}", format::printable(condition.key.to_string()), condition.comparison,
                     condition.comparison.ends_with("in") ? "[" + list + "]" : list);
}

}  // namespace

RowList rows_where(const DataSource& data, const Source& source, const RowList& rows,
                   std::span<const Condition> where, const Source::ScanOptions& options) {
  for (const Condition& condition : where) core::check_condition(condition);
  if (!source.has_rows()) {
    fail<ArgumentError>("{} has no batch dimension, so it has no rows for a condition to choose",
                        quote(data.path().native()));
  }
  if (source.environments() > 0) {
    fail<SchemaError>(
        "a condition needs a key with one value in each row, but each row of {} holds every "
        "environment; import it first, and choose from that store",
        quote(data.path().native()));
  }
  if (source.leaves().empty()) return {};
  const Keys keys = core::keys_of(where);
  const std::unique_ptr<Source> tested = open_tested(data, source, keys);
  const TestedRows reader(*tested, keys);
  const core::Conditions conditions(reader.schema(), where);

  // A store may have evicted rows between the two openings.
  const int64_t shift = source.first_id() - tested->first_id();
  RowList candidates = rows;
  candidates.start += shift;
  for (int64_t& position : candidates.list) position += shift;
  if (source.has_loose_arrays()) candidates = candidates.within(0, tested->rows());

  std::vector<int64_t> kept;
  const auto test = [&](Positions positions, const std::vector<Items>& items) {
    std::vector<uint8_t> passes(positions.size(), 1);
    conditions.test(reader.batch(std::ssize(positions), items), passes);
    for (size_t i = 0; i < passes.size(); ++i) {
      if (passes[i] != 0) kept.push_back(positions[i] - shift);
    }
  };
  tested->scan_rows(filled_rows(*tested, candidates, keys), test, options);
  return RowList::of(std::move(kept));
}

RowList visible_rows(const Source& source, const RowList& rows) {
  if (source.store() == nullptr) return rows;
  const std::vector<int64_t> hidden = source.store()->hidden_ids();
  if (hidden.empty()) return rows;
  std::vector<int64_t> positions = rows.chunk(0, rows.count);
  const auto removed = std::erase_if(positions, [&, first = source.first_id()](int64_t position) {
    return std::ranges::binary_search(hidden, first + position);
  });
  return removed == 0 ? rows : RowList::of(std::move(positions));
}

RowList filled_rows(const Source& source, const RowList& rows, const Keys& keys) {
  Keys late = source.store() == nullptr ? Keys() : source.store()->late_keys();
  std::erase_if(late, [&](const Key& key) { return std::ranges::count(keys, key) == 0; });
  if (late.empty()) return rows;
  std::vector<int64_t> ids = rows.chunk(0, rows.count);
  for (int64_t& id : ids) id += source.first_id();
  const std::vector<bool> is_filled = source.store()->filled(ids, late);
  std::vector<int64_t> kept;
  for (int64_t i = 0; i < rows.count; ++i) {
    if (is_filled[i]) kept.push_back(rows[i]);
  }
  return RowList::of(std::move(kept));
}

void refuse_no_match(std::string_view sources, std::span<const Condition> where) {
  if (where.empty()) fail<EmptyError>("no row was chosen from the subset of {}", sources);
  std::vector<std::string> texts;
  for (const Condition& condition : where) texts.push_back(condition_text(condition));
  fail<EmptyError>("no chosen row of {} has {:.400}", sources,
                   fmt::format("{}", fmt::join(texts, " and ")));
}

bool holds_text(const Path& path, const Keys& names) {
  const std::unique_ptr<Source> source =
      Source::open(path, {.wants_rows = true, .follows_writers = true});
  for (const Key& key : names) {
    const auto leaf = std::ranges::find(source->leaves(), key, &Leaf::key);
    if (leaf == source->leaves().end()) continue;
    if (leaf->form != Leaf::Form::values) return false;
    const RowList items = filled_rows(*source, {.count = leaf->items()}, {key});
    if (items.count == 0) return true;
    const Items first = source->read_leaf(leaf - source->leaves().begin(), Shape{items[0]});
    return !TestedRows::only_piece(*leaf, first.values[0]).starts_with('j');
  }
  return false;
}

ChosenRows::ChosenRows(const DataSource& data, const SourceOptions& options, const Slice& slice,
                       std::span<const Condition> where, const Source::ScanOptions& scan) {
  if (data.engine() && !conditions_of(data, where).empty()) watch(data.engine()->share_store());
  // The ids come first, so that the source has none that is newer than its rows.
  const bool is_subset = is_filtered(data, {});
  const std::vector<int64_t> ids = is_subset ? data.engine()->ids() : std::vector<int64_t>();
  source = Source::open(data, options);
  rows = RowList::of(slice, is_subset ? std::ssize(ids) : source->rows());
  if (is_subset) {
    std::vector<int64_t> positions = rows.chunk(0, rows.count);
    for (int64_t& position : positions) position = ids[position] - source->first_id();
    rows = RowList::of(std::move(positions));
  }
  const int64_t with_hidden = rows.count;
  rows = visible_rows(*source, rows);
  has_gaps = is_filtered(data, where) || rows.count < with_hidden;
  if (where.empty()) return;
  if (!watched_ && source->store() != nullptr) watch(core::Subset(*source->store()).share_store());
  rows = rows_where(data, *source, rows, where, scan);
}

void ChosenRows::watch(core::Store store) {
  updates_ = store.update_count();
  watched_ = std::move(store);
}

std::vector<Condition> conditions_of(const DataSource& data, std::span<const Condition> where) {
  std::vector<Condition> all;
  if (data.engine()) all = core::all_of_where(data.engine()->rule());
  all.insert(all.end(), where.begin(), where.end());
  return all;
}

bool is_filtered(const DataSource& data, std::span<const Condition> where) {
  return !where.empty() || (data.engine() && !data.engine()->rule().empty());
}

}  // namespace tdstore::convert
