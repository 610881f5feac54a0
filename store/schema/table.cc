#include "store/schema/table.h"

#include <algorithm>
#include <numeric>

#include "format/checksum.h"
#include "format/file_names.h"
#include "format/limits.h"
#include "format/row_marks.h"
#include "format/schema_file.h"
#include "format/shape.h"
#include "format/store_files.h"
#include "store/tree/key_filter.h"

namespace tdstore::core {
namespace {

constexpr size_t kCachedSelections = 32;
// Leaves room for several stores within the usual limit of 1,024 descriptors.
constexpr size_t kOpenColumns = 48;
constexpr size_t kOpenLateColumns = 4;  // of each late table

}  // namespace

Schema read_schema_file(const os::Directory& folder, uint64_t schema_id) {
  const os::File file = folder.open_file(format::kSchemaFile);
  return format::parse_file(file.path(), [&] {
    uint64_t id = 0;
    Schema schema = format::parse_schema(file.read_all(format::kMaxJsonBytes), id);
    if (id != schema_id) fail<format::Malformed>("it belongs to another store");
    return schema;
  });
}

int64_t column_row_bytes(const Entry& entry) {
  if (!entry.is_encoded()) return format::byte_size(entry.dtype, entry.shape);
  const format::Coding coding(entry);
  return coding.pieces * coding.reference_bytes();
}

std::string column_path(const Schema& schema, size_t index, size_t entry, int32_t late_table) {
  if (schema[index].is_encoded()) {
    const std::string prefix = late_table == kNotLate ? "" : format::late_prefix(late_table);
    return format::join(format::kStoreFolder,
                        prefix + format::references_file(static_cast<int64_t>(entry)));
  }
  return format::relative_path(key_of(schema, index)) + format::kTensorSuffix;
}

std::optional<int32_t> WholeTable::find(int32_t parent, std::string_view name) const {
  const auto found = by_name.find({parent, name});
  return found == by_name.end() ? std::nullopt : std::optional(found->second);
}

std::optional<int32_t> WholeTable::find(const Key& key) const {
  std::optional<int32_t> at = 0;
  for (const std::string& name : key.names) at = at ? find(*at, name) : at;
  return at;
}

Table::Table(ColumnHome home, const os::Directory& folder, uint64_t schema_id)
    : home_(std::move(home)), index_(KeyIndex::open(folder, schema_id)) {
  if (!index_) parsed_ = std::make_shared<Schema>(read_schema_file(folder, schema_id));
}

Table::Table(ColumnHome home, Schema schema, const std::vector<Bytes>& columns)
    : home_(std::move(home)),
      is_foreign_(true),
      parsed_(std::make_shared<Schema>(std::move(schema))) {
  for (int32_t i = 0; i < std::ssize(*parsed_); ++i) {
    const Entry& entry = (*parsed_)[i];
    if (!entry.is_group) columns_.try_emplace(i, home_, columns[i], column_row_bytes(entry));
  }
}

Table::Table(ColumnHome home, Schema schema, int32_t late_table)
    : home_(std::move(home)),
      late_table_(late_table),
      parsed_(std::make_shared<Schema>(std::move(schema))) {}

const WholeTable& Table::first_whole() {
  const std::lock_guard lock(mutex_);
  load_whole();
  return whole_;
}

void Table::load_whole() {
  if (has_whole_) return;
  if (!parsed_) {
    Schema schema;
    while (std::optional<Entry> next = index_->entry(static_cast<int32_t>(schema.size())))
      schema.push_back(std::move(*next));
    parsed_ = std::make_shared<Schema>(std::move(schema));
  }
  std::vector<int32_t> entries(parsed_->size());
  std::iota(entries.begin(), entries.end(), 0);
  WholeTable whole;
  fill(whole, parsed_, entries);
  for (int32_t i = 1; i < std::ssize(*parsed_); ++i)
    whole.by_name[{(*parsed_)[i].parent, (*parsed_)[i].name}] = i;
  whole.leaf_of_entry.resize(parsed_->size(), -1);
  for (int32_t i = 0; i < std::ssize(whole.leaves); ++i)
    whole.leaf_of_entry[whole.leaves[i].entry] = i;
  if (!is_foreign_ && late_table_ == kNotLate) {
    for (const Selection::Leaf& leaf : whole.leaves) whole.checked.push_back(leaf.column);
    whole.columns = whole.checked;
    int32_t unused_entry = 0;
    const auto own = [&](const char* name, size_t row_bytes, bool is_sampled) {
      return whole.columns.emplace_back(
          &columns_
               .try_emplace(unused_entry--, home_, format::join(format::kStoreFolder, name),
                            static_cast<int64_t>(row_bytes), Column::Use{true, is_sampled})
               .first->second);
    };
    whole.links = whole.checked.emplace_back(own(format::kLinksFile, sizeof(format::Link), true));
    whole.successors = own(format::kSuccessorsFile, sizeof(int64_t), false);
    whole.priorities = own(format::kPrioritiesFile, sizeof(uint64_t), false);
    whole.checksums =
        own(format::kChecksumsFile, whole.checked.size() * sizeof(format::RowChecksum), false);
  }
  whole_ = std::move(whole);
  has_whole_.store(true, std::memory_order_release);
}

void Table::fill(Selection& selection, std::shared_ptr<const Schema> schema,
                 const std::vector<int32_t>& entries) {
  const size_t most_open = late_table_ == kNotLate ? kOpenColumns : kOpenLateColumns;
  for (int32_t i = 0; i < std::ssize(entries); ++i) {
    const Entry& entry = (*schema)[i];
    if (entry.is_group) continue;
    const int64_t row_bytes = column_row_bytes(entry);
    Column& column =
        columns_
            .try_emplace(entries[i], home_, column_path(*schema, i, entries[i], late_table_),
                         row_bytes,
                         Column::Use{columns_.size() < most_open, true, entry.is_scratch})
            .first->second;
    selection.add(
        {&column, i, entries[i],
         entry.is_encoded() ? &codings_.try_emplace(entries[i], entry).first->second : nullptr,
         late_table_});
  }
  selection.schema = std::move(schema);
}

std::optional<Entry> Table::entry(int32_t index) const {
  if (!parsed_) return index_->entry(index);
  return index < std::ssize(*parsed_) ? std::optional((*parsed_)[index]) : std::nullopt;
}

// The keys, their ancestors and their descendants.
std::map<int32_t, Entry> Table::find_entries(const Keys& keys, std::span<const AddedKey> added) {
  if (!index_ || keys.empty()) load_whole();
  std::map<int32_t, Entry> found;
  const auto add = [&](int32_t index, int32_t inside) {
    std::optional<Entry> next = entry(index);
    if (!next || next->parent < inside) return false;
    found.emplace(index, std::move(*next));
    return true;
  };
  const auto find = [&](int32_t parent, const std::string& name) {
    return has_whole_ ? whole_.find(parent, name) : index_->find(parent, name);
  };
  add(0, 0);
  for (const Key& key : keys.empty() ? Keys{Key()} : keys) {
    // A sample's own key may be asked for with the stored ones.
    if (key.names.size() == 1 && std::ranges::count(added, key.names[0], &AddedKey::name) > 0 &&
        !find(0, key.names[0]))
      continue;
    int32_t at = 0;
    for (const std::string& name : key.names) {
      const std::optional<int32_t> child = find(at, name);
      if (!child) fail_missing_key(home_.path, key);
      at = *child;
      add(at, 0);
    }
    if (!found.at(at).is_group) continue;
    // In depth-first order, a subtree lasts while parents stay inside it.
    for (int32_t next = at + 1; add(next, at);) ++next;
  }
  return found;
}

std::shared_ptr<const Selection> Table::select(const Keys& keys, std::span<const AddedKey> added) {
  const std::lock_guard lock(mutex_);
  for (const Cached& cached : cache_) {
    if (cached.keys == keys && std::ranges::equal(cached.added, added)) return cached.selection;
  }
  Schema schema;
  std::vector<int32_t> entries;
  const bool has_late_keys = !find_late_tables(keys).empty();
  for (auto& [index, entry] :
       has_late_keys ? find_with_late_keys(keys, added) : find_entries(keys, added)) {
    entry.parent =
        static_cast<int32_t>(std::ranges::lower_bound(entries, entry.parent) - entries.begin());
    entries.push_back(index);
    schema.push_back(std::move(entry));
  }
  const auto selection = std::make_shared<Selection>();
  for (const AddedKey& key : added) {
    if (std::any_of(schema.begin() + 1, schema.end(), [&](const Entry& entry) {
          return entry.parent == 0 && entry.name == key.name;
        })) {
      fail<SchemaError>(
          "the batch has a key {} already, so the sampler's needs another name: pass {}=",
          quote(key.name), key.option);
    }
    Shape row_batch_size = schema[0].shape;
    schema.push_back({.name = key.name, .dtype = key.dtype, .shape = std::move(row_batch_size)});
  }
  selection->schema = std::make_shared<Schema>(std::move(schema));
  if (has_late_keys) {
    for (Selection::Leaf leaf : with_late_keys_->leaves) {
      const auto found = std::ranges::lower_bound(entries, leaf.position);
      if (found == entries.end() || *found != leaf.position) continue;
      leaf.position = static_cast<int32_t>(found - entries.begin());
      selection->add(leaf);
    }
  } else {
    fill(*selection, selection->schema, entries);
  }
  if (cache_.size() == kCachedSelections) cache_.pop_front();
  cache_.push_back({keys, {added.begin(), added.end()}, selection});
  return selection;
}

}  // namespace tdstore::core
