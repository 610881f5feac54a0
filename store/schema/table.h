// A store's keys and their columns. Each is read from the catalogue only when it is first used.
#pragma once

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "format/encoded.h"
#include "format/limits.h"
#include "store/schema/column.h"
#include "store/schema/key_index.h"

namespace tdstore::core {

inline constexpr int32_t kNotLate = -1;

// Some keys of a table, ready for reading or writing.
struct Selection {
  struct Leaf {
    // Of one row as it is written and read, or 0 if that varies.
    int64_t dense_bytes() const {
      if (coding == nullptr) return column->row_bytes();
      return is_variable() ? 0 : coding->pieces * coding->unit_bytes;
    }
    bool is_variable() const { return coding != nullptr && (coding->rank > 0 || stays_encoded); }

    Column* column;    // of references, if the key is encoded
    int32_t position;  // in `schema`
    int32_t entry;     // in the table's schema, or -1 for a late key among the store's own
    const format::Coding* coding = nullptr;
    int32_t late_table = kNotLate;
    bool stays_encoded = false;  // a read gives each of its frames as a bytes value
  };

  void add(Leaf leaf) {
    leaves.push_back(leaf);
    const int64_t references = leaf.coding == nullptr ? 0 : leaf.column->row_bytes();
    row_bytes = std::min(row_bytes + leaf.dense_bytes() + references, format::kMaxTensorBytes);
    has_encoded |= leaf.coding != nullptr;
    if (leaf.late_table != kNotLate && std::ranges::count(late_tables, leaf.late_table) == 0)
      late_tables.push_back(leaf.late_table);
  }

  std::shared_ptr<const Schema> schema;
  std::vector<Leaf> leaves;
  int64_t row_bytes = 0;  // that a read copies, but for ragged and value pieces
  bool has_encoded = false;
  std::vector<int32_t> late_tables{};  // in which a row must be filled for these keys to be read
};

// A key that a sampler puts at the root of its batches.
struct AddedKey {
  bool operator==(const AddedKey&) const = default;

  std::string name;
  DType dtype;
  std::string_view option;  // that renames it
};

// Every key, with what a write needs to find its way.
struct WholeTable : Selection {
  std::optional<int32_t> find(int32_t parent, std::string_view name) const;
  std::optional<int32_t> find(const Key& key) const;

  // The leaves' columns, and those below.
  std::vector<Column*> columns;
  std::map<std::pair<int32_t, std::string_view>, int32_t> by_name;
  std::vector<int32_t> leaf_of_entry;
  // Null in foreign data.
  Column* links = nullptr;
  Column* successors = nullptr;
  Column* priorities = nullptr;
  Column* checksums = nullptr;
  // The columns that have a checksum in each row: the leaves', and then the links.
  std::vector<Column*> checked;
};

// Thread-safe.
class Table {
 public:
  // The schema that `folder` (.tdstore/) holds under `schema_id`.
  Table(ColumnHome home, const os::Directory& folder, uint64_t schema_id);
  // Foreign data that is already mapped: `columns` has an item for each entry.
  Table(ColumnHome home, Schema schema, const std::vector<Bytes>& columns);
  // A table of late keys, which are those that one call added and that each fill gives together.
  Table(ColumnHome home, Schema schema, int32_t late_table);

  bool has_index() const { return index_ != nullptr; }
  const WholeTable& whole() {
    return has_whole_.load(std::memory_order_acquire) ? whole_ : first_whole();
  }
  std::shared_ptr<const Schema> schema() { return whole().schema; }
  // Takes in the late tables that it does not have yet.
  void follow_late_tables(std::span<const Schema> schemas);
  int32_t late_table_count() const { return late_count_.load(std::memory_order_acquire); }
  Table& late_table(int32_t number);
  // The store's own keys and all late keys.
  std::shared_ptr<const Selection> with_late_keys();
  // The late tables that select() would read for these keys. It passes over keys that are missing.
  std::vector<int32_t> late_tables_of(const Keys& keys);

  // A late key is selected only by its name, or by that of a group which has only late keys.
  // The added keys come last in its schema. Throws MissingKeyError, or SchemaError if an added key
  // is also a selected one.
  std::shared_ptr<const Selection> select(const Keys& keys, std::span<const AddedKey> added = {});

 private:
  struct Cached {
    Keys keys;
    std::vector<AddedKey> added;
    std::shared_ptr<const Selection> selection;
  };

  const WholeTable& first_whole();
  void load_whole();
  std::optional<Entry> entry(int32_t index) const;
  std::map<int32_t, Entry> find_entries(const Keys& keys, std::span<const AddedKey> added);
  void load_with_late_keys();
  bool is_asked_for(const Key& key, const Keys& keys) const;
  std::vector<int32_t> find_late_tables(const Keys& keys);
  std::map<int32_t, Entry> find_with_late_keys(const Keys& keys, std::span<const AddedKey> added);
  void fill(Selection& selection, std::shared_ptr<const Schema> schema,
            const std::vector<int32_t>& entries);

  const ColumnHome home_;
  const bool is_foreign_ = false;
  const int32_t late_table_ = kNotLate;
  std::mutex mutex_;
  std::unique_ptr<KeyIndex> index_;
  std::shared_ptr<const Schema> parsed_;  // all of it, once loaded
  std::map<int32_t, Column> columns_;     // by entry
  std::map<int32_t, format::Coding> codings_;
  WholeTable whole_;
  std::atomic<bool> has_whole_{false};
  std::deque<Cached> cache_;
  std::vector<std::unique_ptr<Table>> late_;
  std::atomic<int32_t> late_count_{0};
  std::shared_ptr<const Selection> with_late_keys_;
};

// Reads schema.json, and checks that it is the one that the commit record names.
Schema read_schema_file(const os::Directory& folder, uint64_t schema_id);

// Relative to the store's root. `entry` is the key's index in the store's whole schema.
std::string column_path(const Schema& schema, size_t index, size_t entry,
                        int32_t late_table = kNotLate);
int64_t column_row_bytes(const Entry& entry);

}  // namespace tdstore::core
