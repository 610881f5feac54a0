#include "store/schema/key_edits.h"

#include <algorithm>
#include <set>

#include "format/schema.h"
#include "format/text.h"
#include "store/schema/declarations.h"
#include "store/schema/episode_rule.h"
#include "store/tree/key_filter.h"

namespace tdstore::core {
namespace {

// A schema to which keys can be added in any order.
class SchemaTree {
 public:
  explicit SchemaTree(const Entry& root) : nodes_{{root}} {}

  // The batch size that a group gets, if a key turns out to need it. The default is its parent's.
  void note_group(const Key& key, const Shape& shape) {
    if (!shape.empty()) group_shapes_.emplace(key, shape);
  }

  // Returns false if another key is in the way.
  bool add(const Key& key, const Entry& entry, size_t origin) {
    if (key.names.size() > format::kMaxDepth)
      fail<SchemaError>("{:.200} nests deeper than the limit of {}", quote_key(key),
                        format::kMaxDepth);
    size_t at = 0;
    Key reached;
    for (const std::string& name : key.names) {
      reached.names.push_back(name);
      const bool is_leaf = !entry.is_group && reached.names.size() == key.names.size();
      const auto [child, is_new] = by_name_.try_emplace({at, name}, nodes_.size());
      if (is_new) {
        const auto noted = group_shapes_.find(reached);
        Entry made = is_leaf ? entry
                             : Entry{.is_group = true,
                                     .shape = noted == group_shapes_.end() ? nodes_[at].entry.shape
                                                                           : noted->second};
        made.name = name;
        nodes_[at].children.push_back(nodes_.size());
        nodes_.push_back({std::move(made), origin});
      } else if (is_leaf || !nodes_[child->second].entry.is_group) {
        return false;
      }
      at = child->second;
    }
    return true;
  }

  void flatten(EditedSchema& out, size_t at = 0, int32_t parent = 0) const {
    const auto index = static_cast<int32_t>(out.schema.size());
    out.schema.emplace_back(nodes_[at].entry).parent = parent;
    if (!nodes_[at].entry.is_group) out.origins.push_back(nodes_[at].origin);
    for (const size_t child : nodes_[at].children) flatten(out, child, index);
  }

 private:
  struct TreeNode {
    Entry entry;
    size_t origin = 0;
    std::vector<size_t> children{};
  };

  std::vector<TreeNode> nodes_;
  std::map<std::pair<size_t, std::string>, size_t> by_name_;
  std::map<Key, Shape> group_shapes_;
};

bool has_children(const Schema& schema, size_t index) {
  return index + 1 < schema.size() && std::cmp_equal(schema[index + 1].parent, index);
}

Keys keys_of_leaves(const WholeTable& table, const std::vector<size_t>& leaves) {
  Keys keys;
  for (const size_t leaf : leaves) keys.push_back(key_of(*table.schema, table.leaves[leaf].entry));
  return keys;
}

Keys end_keys_of(const WholeTable& table, const EpisodeRule& rule) {
  std::vector<size_t> leaves(rule.end_flags.size());
  std::ranges::transform(rule.end_flags, leaves.begin(), &Flag::leaf);
  return keys_of_leaves(table, leaves);
}

Keys episode_keys_of(const WholeTable& table, const EpisodeRule& rule) {
  return rule.label_leaf ? keys_of_leaves(table, {*rule.label_leaf}) : Keys();
}

Keys with_new_names(const Keys& keys, const KeyMap& new_name) {
  Keys kept;
  for (const Key& key : keys) {
    if (std::optional<Key> name = new_name(key)) kept.push_back(std::move(*name));
  }
  return kept;
}

template <class Value>
std::map<Key, Value> with_new_names(const std::map<Key, Value>& values, const KeyMap& new_name) {
  std::map<Key, Value> kept;
  for (const auto& [key, value] : values) {
    if (std::optional<Key> name = new_name(key)) kept.emplace(std::move(*name), value);
  }
  return kept;
}

Encodings with_new_names(const Encodings& old, const KeyMap& new_name) {
  Encodings kept{.ragged = with_new_names(old.ragged, new_name),
                 .frame_stack = with_new_names(old.frame_stack, new_name),
                 .compress = with_new_names(old.compress, new_name),
                 .jpeg = with_new_names(old.jpeg, new_name)};
  for (const Dedup& pair : old.dedup) {
    const Keys both = with_new_names(Keys{pair.key, partner_of(pair)}, new_name);
    if (both.size() < 2) continue;
    kept.dedup.push_back({both[0]});
    if (partner_of(kept.dedup.back()) != both[1]) kept.dedup.back().next = both[1];
  }
  return kept;
}

// A key that has left a declared subtree, or lost its dedup partner, needs declarations of its own.
void keep_declared(const Entry& entry, const Key& old_key, const Encodings& old, const Key& key,
                   Encodings& encodings) {
  if (is_declared_ragged(old_key, old) && !is_declared_ragged(key, encodings))
    encodings.ragged.push_back(key);
  if (entry.compress && !is_declared_compressed(key, encodings)) encodings.compress.push_back(key);
  if (entry.jpeg && !declared_jpeg_quality(key, encodings))
    encodings.jpeg[key] = entry.jpeg->quality;
  if (entry.frames > 1 && !is_declared_stack(key, entry.frames, encodings))
    encodings.frame_stack[key] = entry.frames;
}

// A key that has moved into a declared group does not get its encoding. So the declaration passes
// to those of the group's keys that do have it.
void narrow_declarations(Keys& declared, const WholeTable& table,
                         const std::function<bool(const Entry&)>& has_encoding) {
  Keys narrowed;
  for (const Key& group : declared) {
    Keys with;
    bool covers_another = false;
    for (const Selection::Leaf& leaf : table.leaves) {
      Key key = key_of(*table.schema, leaf.entry);
      if (!group.contains(key)) continue;
      const Entry& entry = (*table.schema)[leaf.entry];
      if (has_encoding(entry)) with.push_back(std::move(key));
      covers_another |= !has_encoding(entry) && entry.kind == Entry::Kind::dense;
    }
    if (!covers_another) with = {group};
    narrowed.insert(narrowed.end(), with.begin(), with.end());
  }
  declared = std::move(narrowed);
}

// A key stays scratch, or stays plain, wherever it moves.
void keep_scratch(const WholeTable& table, const KeyMap& new_name, Keys& declared) {
  declared = with_new_names(declared, new_name);
  narrow_declarations(declared, table, &Entry::is_scratch);
  for (const Selection::Leaf& leaf : table.leaves) {
    if (!(*table.schema)[leaf.entry].is_scratch) continue;
    const Key key = key_of(*table.schema, leaf.entry);
    if (std::ranges::none_of(declared, [&](const Key& named) { return named.contains(key); }))
      declared.push_back(key);
  }
}

// A key that marked episodes goes on doing so under its new name. Where it is dropped, and the
// manifest left the choice to the defaults, they choose again.
void keep_episode_rule(const WholeTable& old_table, const EpisodeRule& old_rule,
                       const KeyMap& new_name, const WholeTable& table,
                       format::Manifest& manifest) {
  const Keys old_ends = end_keys_of(old_table, old_rule);
  const Keys ends = with_new_names(old_ends, new_name);
  const Keys labels = with_new_names(episode_keys_of(old_table, old_rule), new_name);
  if (manifest.end_keys) manifest.end_keys = ends;
  if (manifest.episode_key) manifest.episode_key = labels.empty() ? Key() : labels[0];
  const EpisodeRule rule(table, manifest);
  if (ends != old_ends && !ends.empty() &&
      !std::ranges::is_permutation(ends, end_keys_of(table, rule)))
    manifest.end_keys = ends;
  if (!labels.empty() && labels != episode_keys_of(table, rule)) manifest.episode_key = labels[0];
}

}  // namespace

Table table_without_data(const Schema& schema) {
  return {ColumnHome(), schema, std::vector<Bytes>(schema.size())};
}

KeyMap renaming(const WholeTable& table, const std::map<Key, Key>& renames, const Path& path) {
  for (const auto& [old_key, new_key] : renames) {
    if (old_key.names.empty() || new_key.names.empty())
      fail<ArgumentError>("a key to rename, and its new name, must each have at least one name");
    if (!table.find(old_key)) fail_missing_key(path.native(), old_key);
  }
  return [renames](const Key& key) -> std::optional<Key> {
    for (Key group = key; !group.names.empty(); group.names.pop_back()) {
      const auto found = renames.find(group);
      if (found == renames.end()) continue;
      Key renamed = found->second;
      renamed.names.insert(renamed.names.end(), key.names.begin() + std::ssize(group.names),
                           key.names.end());
      return renamed;
    }
    return key;
  };
}

EditedSchema edit_schema(const Schema& old, const KeyMap& new_name, const Schema& added) {
  SchemaTree tree(old.front());
  size_t leaves = 0;
  for (const Schema* schema : {&old, &added}) {
    for (size_t i = 1; i < schema->size(); ++i) {
      const Entry& entry = (*schema)[i];
      const size_t origin = entry.is_group ? 0 : leaves++;
      const std::optional<Key> key = schema == &old ? new_name(key_of(old, i)) : key_of(added, i);
      if (!key) continue;
      if (entry.is_group) tree.note_group(*key, entry.shape);
      if (has_children(*schema, i) || tree.add(*key, entry, origin)) continue;
      if (schema == &added) {
        fail<SchemaError>(
            "{} is already in the store, or lies under a key that is; update() changes its values",
            quote_key(*key));
      }
      fail<SchemaError>(
          "{} would be the name of two keys, or of a key and a group; choose another name, or "
          "drop one of them",
          quote_key(*key));
    }
  }
  EditedSchema edited;
  tree.flatten(edited);
  if (edited.origins.empty())
    fail<SchemaError>(
        "that would leave no key, and a row needs at least one that is not late; keep one, or drop "
        "all keys and rows with clear(schema=True)");
  format::check_schema(edited.schema);
  return edited;
}

EditedSchema join_late_keys(const Schema& own, std::span<const Schema> late_tables) {
  SchemaTree tree(own.front());
  size_t leaves = 0;
  for (size_t table = 0; table <= late_tables.size(); ++table) {
    const Schema& schema = table == 0 ? own : late_tables[table - 1];
    for (size_t i = 1; i < schema.size(); ++i) {
      const Key key = key_of(schema, i);
      const size_t origin = schema[i].is_group ? 0 : leaves++;
      if (schema[i].is_group) tree.note_group(key, schema[i].shape);
      if (has_children(schema, i) || tree.add(key, schema[i], origin)) continue;
      fail<SchemaError>(
          "{} cannot be a late key while another key has that name, or lies above or under it; "
          "give one of them another name, and write a late key only with fill()",
          quote_key(key));
    }
  }
  EditedSchema joined;
  tree.flatten(joined);
  format::check_schema(joined.schema);
  return joined;
}

void apply_scratch(const Key& key, const format::Manifest& manifest, Entry& entry) {
  entry.is_scratch =
      std::ranges::any_of(manifest.scratch, [&](const Key& named) { return named.contains(key); });
  if (entry.is_scratch && entry.is_encoded()) {
    fail<SchemaError>(
        "{} cannot be a scratch key, because ragged, text, shared, compressed and JPEG keys cannot "
        "be "
        "updated; leave it out of scratch=",
        quote_key(key));
  }
}

void check_scratch_applies(const Schema& schema, const format::Manifest& manifest) {
  if (manifest.scratch.empty()) return;
  Table table = table_without_data(schema);
  for (const Key& key : manifest.scratch) {
    if (!table.whole().find(key))
      fail<SchemaError>("scratch= needs {}, which is not a key of this row", quote_key(key));
  }
}

Schema adopt_schema(Schema schema, const format::Manifest& manifest) {
  std::map<Key, DType> dtypes = manifest.dtypes;
  for (size_t i = 1; i < schema.size(); ++i) {
    Entry& entry = schema[i];
    if (entry.is_group) continue;
    const Key key = key_of(schema, i);
    if (entry.kind != Entry::Kind::value) {
      if (const auto choice = dtypes.extract(key)) entry.dtype = choice.mapped();
    }
    const size_t batch_rank = schema[entry.parent].shape.size();
    if (!entry.is_variable() && entry.shape.size() > batch_rank &&
        is_declared_ragged(key, manifest.encodings)) {
      entry.kind = Entry::Kind::ragged;
      entry.rank = static_cast<int32_t>(entry.shape.size() - batch_rank);
      entry.shape.resize(batch_rank);
      entry.frames = 1;
    }
    const Entry theirs = entry;
    apply_encodings(key, manifest.encodings, batch_rank, entry);
    entry.dedup |= theirs.dedup;
    // Frames that are JPEG already stay as they are, so that none is encoded twice.
    if (theirs.jpeg && !entry.is_variable() && entry.dtype == DType::uint8) {
      const int32_t quality = entry.jpeg.value_or(*theirs.jpeg).quality;
      entry.jpeg.emplace(*theirs.jpeg).quality = quality;
    }
    entry.compress = (entry.compress || theirs.compress) && !entry.jpeg;
    apply_scratch(key, manifest, entry);
  }
  if (!dtypes.empty())
    fail<SchemaError>("dtypes= names {}, which is not a tensor of the source",
                      quote_key(dtypes.begin()->first));
  format::check_schema(schema);
  check_encodings_apply(schema, manifest.encodings);
  check_scratch_applies(schema, manifest);
  Table table = table_without_data(schema);
  const EpisodeRule must_apply(table.whole(), manifest);
  return schema;
}

format::Manifest edit_manifest(format::Manifest manifest, const WholeTable& old_table,
                               const KeyMap& new_name, const WholeTable& new_table) {
  std::set<Key> keys;
  for (size_t i = 1; i < new_table.schema->size(); ++i) {
    const Key& key = *keys.insert(key_of(*new_table.schema, i)).first;
    if (is_excluded(key, manifest))
      fail<SchemaError>("{} is excluded from this store; choose another name", quote_key(key));
  }
  // A group that has lost its last key is gone too.
  const KeyMap name_if_kept = [&](const Key& key) {
    const std::optional<Key> name = new_name(key);
    return name && keys.contains(*name) ? name : std::nullopt;
  };
  const EpisodeRule old_rule(old_table, manifest);
  const Encodings old = manifest.encodings;
  manifest.dtypes = with_new_names(manifest.dtypes, name_if_kept);
  manifest.encodings = with_new_names(old, name_if_kept);
  bool has_moved_key = false;
  for (const Selection::Leaf& leaf : old_table.leaves) {
    const Key old_key = key_of(*old_table.schema, leaf.entry);
    const std::optional<Key> key = name_if_kept(old_key);
    has_moved_key |= key && *key != old_key;
    if (key && leaf.coding != nullptr)
      keep_declared((*old_table.schema)[leaf.entry], old_key, old, *key, manifest.encodings);
  }
  if (has_moved_key) {
    narrow_declarations(manifest.encodings.ragged, new_table,
                        [](const Entry& entry) { return entry.kind == Entry::Kind::ragged; });
    narrow_declarations(manifest.encodings.compress, new_table, &Entry::compress);
  }
  keep_episode_rule(old_table, old_rule, name_if_kept, new_table, manifest);
  keep_scratch(new_table, name_if_kept, manifest.scratch);
  return manifest;
}

}  // namespace tdstore::core
