#include "store/schema/merge.h"

namespace tdstore::core {
namespace {

constexpr int32_t kNone = -1;

std::vector<std::vector<int32_t>> children_of(const Schema& schema) {
  std::vector<std::vector<int32_t>> children(schema.size());
  for (int32_t i = 1; i < std::ssize(schema); ++i) children[schema[i].parent].push_back(i);
  return children;
}

// Walks both schemas together. New keys follow the old ones of their group.
struct Merger {
  void add(int32_t old_index, int32_t new_index, int32_t parent) {
    const bool is_old = old_index != kNone;
    Entry entry = is_old ? (*old_table.schema)[old_index] : (*new_table.schema)[new_index];
    if (is_old && new_index != kNone &&
        !(entry.is_group && (*new_table.schema)[new_index].is_group)) {
      fail<SchemaError>("{} is already in the store; update() changes its values",
                        quote_key(key_of(*old_table.schema, old_index)));
    }
    entry.parent = parent;
    if (!is_old && entry.is_group && entry.shape.empty()) entry.shape = merged.schema[parent].shape;
    if (!entry.is_group) {
      const auto leaf = static_cast<size_t>(is_old ? old_table.leaf_of_entry[old_index]
                                                   : new_table.leaf_of_entry[new_index]);
      const Rows& example = merged.example;
      merged.sources.push_back(is_old ? MergedSchema::Source{.old_leaf = leaf}
                                      : MergedSchema::Source{.row = example.columns[leaf],
                                                             .sizes = example.sizes.empty()
                                                                          ? nullptr
                                                                          : example.sizes[leaf]});
    }
    const auto index = static_cast<int32_t>(merged.schema.size());
    merged.schema.push_back(std::move(entry));
    if (is_old) {
      for (const int32_t child : old_children[old_index])
        add(child, new_table.find(new_index, (*old_table.schema)[child].name).value_or(kNone),
            index);
    }
    if (new_index == kNone) return;
    for (const int32_t child : new_children[new_index]) {
      if (!old_table.find(old_index, (*new_table.schema)[child].name)) add(kNone, child, index);
    }
  }

  const WholeTable& old_table;
  const WholeTable& new_table;
  MergedSchema& merged;
  std::vector<std::vector<int32_t>> old_children = children_of(*old_table.schema);
  std::vector<std::vector<int32_t>> new_children = children_of(*new_table.schema);
};

}  // namespace

MergedSchema merge_schema(const WholeTable& old_table, Fields example,
                          const format::Manifest& manifest) {
  MergedSchema merged;
  if (example.empty()) {
    merged.schema = *old_table.schema;
    for (size_t leaf = 0; leaf < old_table.leaves.size(); ++leaf)
      merged.sources.push_back({.old_leaf = leaf});
    return merged;
  }
  // A new key under a subtree that was declared is encoded like the rest of it.
  Trial added(example, Form::row, {.encodings = manifest.encodings}, Coverage::some_keys);
  for (size_t i = 1; i < added.schema().size(); ++i) {
    const Key key = key_of(added.schema(), i);
    if (is_excluded(key, manifest))
      fail<SchemaError>("{} is excluded from this store; choose another name", quote_key(key));
  }
  merged.example = std::move(added.rows);
  Merger{old_table, added.whole(), merged}.add(0, 0, 0);
  format::check_schema(merged.schema);
  return merged;
}

}  // namespace tdstore::core
