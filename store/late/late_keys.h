// The part that keeps late keys: those that are added to a live store, and filled after their rows.
#pragma once

#include <boost/container/small_vector.hpp>

#include "store/late/late_table.h"
#include "store/ring/part.h"

namespace tdstore::core {

// The keys that one call adds form a table, which is filled whole and once for each row. A table
// has its files from when the store has a schema. Thread-safe.
class LateKeys : public Part {
 public:
  class Append;
  class Needs;

  explicit LateKeys(Ring& ring) : ring_(ring) {}

  bool is_declared() const { return ring_.has(format::Feature::late_keys); }
  int32_t count() { return is_declared() ? count_tables() : 0; }
  LateTable& table(int32_t number);

  // Adds a table unless the store has one with just these keys, and returns its number. Throws
  // SchemaError if a key is taken.
  int32_t add(const Schema& schema);
  // For the call that fixes the store's schema. The first throws SchemaError.
  void check_fits(const Schema& own);
  void create_files();

  // The table that has the first of the fields' keys that is late, if any is.
  std::optional<int32_t> table_of(Fields fields);
  // The result is true where this call filled the row.
  std::vector<bool> fill(std::span<const int64_t> ids, Fields batch);
  // Throws NotFilledError for a row that is still whole, and lacks a fill that the keys need.
  void require_filled(const Reading& reading, const Selection& keys, std::span<const int64_t> ids);

  Needs all_tables(const Window& window);

  void check_files();
  void free_segments();  // after all rows have been dropped. The caller holds the write mutex

  bool has_changes(const Commit& last) const;
  void begin_flush();
  void sync(const Window& window);
  void end_flush(const Window& window);
  int64_t oldest_not_overwritten(const Window& window);
  // Once a recovery has chosen its rows. It returns how many it found.
  int64_t find_torn_fills(const Window& window);
  bool has_torn_fill(int64_t id);
  void repair(const Window& window);
  bool has_lost_rows(const Window& window);
  void erase_lost_rows(const Window& window);
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);

 private:
  struct Shared {
    static constexpr Block kBlock = Block::late_keys;
    ChangeCount changes;
  };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }
  int32_t count_tables();
  template <class Visit>
  void for_each_table(const Visit& visit) {
    for (int32_t i = 0, tables = count(); i < tables; ++i) visit(table(i));
  }

  Ring& ring_;
  std::mutex mutex_;
  std::deque<LateTable> tables_;
  int64_t changes_before_flush_ = 0;  // guarded by the flush mutex
};

class LateKeys::Append : public PartOfAppend {
 public:
  explicit Append(LateKeys& late) : late_(late) {}

  void reserve(NewRows& added) {
    late_.for_each_table([&](LateTable& table) { table.reserve(added.window.extent()); });
  }
  void write(const NewRows& added) {
    late_.for_each_table([&](LateTable& table) { table.write_zeros(added); });
  }

 private:
  LateKeys& late_;
};

// Which of a window's rows are filled in all of some tables. An answer is right if its row is still
// whole afterwards.
class LateKeys::Needs {
 public:
  Needs(LateKeys& late, std::span<const int32_t> tables, const Window& window) {
    for (const int32_t number : tables)
      tables_.emplace_back(number, LateTable::Filled(late.table(number), window));
  }

  // The first of the tables in which the row is not filled, or kNotLate.
  int32_t lacking(int64_t id) const {
    for (const auto& [number, filled] : tables_) {
      if (!filled.has(id)) return number;
    }
    return kNotLate;
  }
  bool are_met(int64_t id) const { return lacking(id) == kNotLate; }

 private:
  boost::container::small_vector<std::pair<int32_t, LateTable::Filled>, 4> tables_;
};

}  // namespace tdstore::core
