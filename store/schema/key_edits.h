// Schemas that are made from others, by adding, dropping or renaming keys.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "store/schema/match.h"

namespace tdstore::core {

// The rules for keys need a table, which this makes without files.
Table table_without_data(const Schema& schema);

// Gives the new name of any key or group, or nothing if it is dropped.
using KeyMap = std::function<std::optional<Key>(const Key&)>;

// The longest of the names in `renames` that contains a key decides its new name. Throws
// MissingKeyError, which names `path`, for one that the table lacks.
KeyMap renaming(const WholeTable& table, const std::map<Key, Key>& renames, const Path& path);

struct EditedSchema {
  Schema schema;
  // For each leaf, its index among the old leaves. Added leaves are numbered after those.
  std::vector<size_t> origins;
};

// Gives each key its new name, and then adds the keys of `added` after the old ones of their
// groups. A group goes with its last key. Throws SchemaError if two keys would have one name.
EditedSchema edit_schema(const Schema& old, const KeyMap& new_name, const Schema& added = {});

// A store's own keys, and then those of its late tables, whose leaves are numbered on from table to
// table. Throws SchemaError if two of them would have one name, or differ in their batch size.
EditedSchema join_late_keys(const Schema& own, std::span<const Schema> late_tables);

// Marks the entry as scratch if the manifest says so. Throws SchemaError if it cannot be.
void apply_scratch(const Key& key, const format::Manifest& manifest, Entry& entry);
// Throws SchemaError for a scratch key that the schema lacks.
void check_scratch_applies(const Schema& schema, const format::Manifest& manifest);

// The schema that a store without one takes from another store: those keys and encodings, with
// whatever its own manifest declares.
Schema adopt_schema(Schema schema, const format::Manifest& manifest);

// The options that say of the edited keys what `manifest` said of the old ones. Throws SchemaError
// for a new key that the store excludes.
format::Manifest edit_manifest(format::Manifest manifest, const WholeTable& old_table,
                               const KeyMap& new_name, const WholeTable& new_table);

}  // namespace tdstore::core
