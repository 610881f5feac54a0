// How a table finds late keys among its own.
#include <set>

#include "format/json.h"
#include "format/text.h"
#include "store/schema/key_edits.h"
#include "store/schema/table.h"
#include "store/tree/key_filter.h"

namespace tdstore::core {

void Table::follow_late_tables(std::span<const Schema> schemas) {
  const std::lock_guard lock(mutex_);
  while (late_.size() < schemas.size()) {
    late_.push_back(
        std::make_unique<Table>(home_, schemas[late_.size()], static_cast<int32_t>(late_.size())));
    with_late_keys_.reset();
    cache_.clear();
  }
  late_count_ = static_cast<int32_t>(late_.size());
}

Table& Table::late_table(int32_t number) {
  const std::lock_guard lock(mutex_);
  return *late_.at(number);
}

void Table::load_with_late_keys() {
  if (with_late_keys_) return;
  load_whole();
  if (late_.empty()) {
    with_late_keys_ = std::make_shared<Selection>(whole_);
    return;
  }
  std::vector<Selection::Leaf> leaves = whole_.leaves;
  std::vector<Schema> schemas;
  for (const std::unique_ptr<Table>& late : late_) {
    schemas.push_back(*late->schema());
    for (Selection::Leaf leaf : late->whole().leaves) {
      leaf.entry = -1;
      leaves.push_back(leaf);
    }
  }
  EditedSchema joined;
  try {
    joined = join_late_keys(*parsed_, schemas);
  } catch (const SchemaError& error) {
    fail<CorruptError>("the late keys of {} do not fit its schema: {}; restore it from a copy",
                       quote(home_.path), error.what());
  }
  const auto all = std::make_shared<Selection>();
  for (int32_t i = 0, next = 0; i < std::ssize(joined.schema); ++i) {
    if (joined.schema[i].is_group) continue;
    Selection::Leaf leaf = leaves[joined.origins[next++]];
    leaf.position = i;
    all->add(leaf);
  }
  all->schema = std::make_shared<Schema>(std::move(joined.schema));
  with_late_keys_ = all;
}

std::shared_ptr<const Selection> Table::with_late_keys() {
  const std::lock_guard lock(mutex_);
  load_with_late_keys();
  return with_late_keys_;
}

bool Table::is_asked_for(const Key& key, const Keys& keys) const {
  return std::ranges::any_of(keys, [&](const Key& asked) {
    return asked.contains(key) && (whole_.find(key) || !whole_.find(asked));
  });
}

std::vector<int32_t> Table::find_late_tables(const Keys& keys) {
  if (late_.empty() || keys.empty()) return {};
  load_with_late_keys();
  Selection asked;
  for (const Selection::Leaf& leaf : with_late_keys_->leaves) {
    if (leaf.late_table != kNotLate &&
        is_asked_for(key_of(*with_late_keys_->schema, leaf.position), keys))
      asked.add(leaf);
  }
  std::ranges::sort(asked.late_tables);
  return asked.late_tables;
}

std::vector<int32_t> Table::late_tables_of(const Keys& keys) {
  const std::lock_guard lock(mutex_);
  return find_late_tables(keys);
}

// As find_entries() does, but by their positions in `with_late_keys_`.
std::map<int32_t, Entry> Table::find_with_late_keys(const Keys& keys,
                                                    std::span<const AddedKey> added) {
  const Schema& schema = *with_late_keys_->schema;
  std::map<int32_t, Entry> found{{0, schema[0]}};
  std::set<Key> known{Key()};
  for (const AddedKey& key : added) known.insert(key.name);
  for (int32_t i = 1; i < std::ssize(schema); ++i) {
    if (!is_asked_for(*known.insert(key_of(schema, i)).first, keys)) continue;
    for (int32_t at = i; found.emplace(at, schema[at]).second;) at = schema[at].parent;
  }
  for (const Key& key : keys) {
    if (!known.contains(key)) fail_missing_key(home_.path, key);
  }
  return found;
}

}  // namespace tdstore::core
