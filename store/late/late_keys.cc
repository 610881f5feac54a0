#include "store/late/late_keys.h"

#include <numeric>

#include "format/text.h"
#include "store/schema/key_edits.h"
#include "store/schema/repeated_fields.h"

namespace tdstore::core {
namespace {

// Two tables are the same if these are, whatever the order of their keys.
std::map<Key, Entry> leaves_by_key(const Schema& schema) {
  std::map<Key, Entry> leaves;
  for (size_t i = 1; i < schema.size(); ++i) {
    if (!schema[i].is_group) leaves.emplace(key_of(schema, i), schema[i]).first->second.parent = 0;
  }
  return leaves;
}

// Throws SchemaError for a table that has only some of the keys, or has them in another form.
std::optional<int32_t> find_same_table(const Home& home, std::span<const Schema> tables,
                                       const Schema& schema) {
  const std::map<Key, Entry> wanted = leaves_by_key(schema);
  for (int32_t number = 0; number < std::ssize(tables); ++number) {
    const std::map<Key, Entry> found = leaves_by_key(tables[number]);
    if (found == wanted) return number;
    for (const auto& [key, entry] : wanted) {
      if (!found.contains(key)) continue;
      fail<SchemaError>(
          "{} is a late key of {} already, but with other keys beside it or with another dtype or "
          "shape; repeat the call that added it, or choose another name",
          quote_key(key), home.name());
    }
  }
  return std::nullopt;
}

}  // namespace

int32_t LateKeys::count_tables() {
  return ring_.table() == nullptr ? 0 : ring_.table()->late_table_count();
}

LateTable& LateKeys::table(int32_t number) {
  const std::lock_guard lock(mutex_);
  while (std::ssize(tables_) <= number)
    tables_.emplace_back(ring_, static_cast<int32_t>(tables_.size()));
  return tables_[number];
}

int32_t LateKeys::add(const Schema& schema) {
  const Home& home = ring_.home();
  std::optional<int32_t> number = find_same_table(home, ring_.manifest()->late_tables, schema);
  if (number) return *number;
  for (const auto& [key, entry] : leaves_by_key(schema)) {
    if (is_excluded(key, home.manifest))
      fail<SchemaError>("{} is excluded from {}; choose another name", quote_key(key), home.name());
  }
  ring_.declare(format::Feature::late_keys, [&](format::Manifest& next, FlushLock& /*lock*/) {
    number = find_same_table(home, next.late_tables, schema);
    if (number) return false;
    if (next.late_tables.size() == format::kMaxLateTables) {
      fail<SchemaError>(
          "{} has had the limit of {} calls of add_late_keys(); add several keys in one",
          home.name(), format::kMaxLateTables);
    }
    number = static_cast<int32_t>(next.late_tables.size());
    next.late_tables.push_back(schema);
    Table* own = ring_.table();
    join_late_keys(own != nullptr ? *own->schema() : Schema{{.is_group = true}}, next.late_tables);
    if (own != nullptr) LateTable::create(ring_, *number, schema);
    return true;
  });
  return number.value();
}

void LateKeys::check_fits(const Schema& own) {
  if (is_declared()) join_late_keys(own, ring_.manifest()->late_tables);
}

void LateKeys::create_files() {
  const std::shared_ptr<const format::Manifest> manifest = ring_.manifest();
  for (int32_t number = 0; number < std::ssize(manifest->late_tables); ++number)
    LateTable::create(ring_, number, manifest->late_tables[number]);
}

std::optional<int32_t> LateKeys::table_of(Fields fields) {
  const int32_t tables = count();
  for (size_t i = 1; i < fields.size() && static_cast<size_t>(fields[i].parent) < i; ++i) {
    if (fields[i].kind < Field::Kind::tensor) continue;
    const Key key = field_key(fields, i);
    for (int32_t number = 0; number < tables; ++number) {
      if (table(number).keys().whole().find(key)) return number;
    }
  }
  return std::nullopt;
}

std::vector<bool> LateKeys::fill(std::span<const int64_t> ids, Fields batch) {
  const Home& home = ring_.home();
  home.check_writable();
  ring_.table_or_fail();
  const std::optional<int32_t> number = table_of(batch);
  if (!number) {
    fail<SchemaError>(
        "the batch has none of the late keys of {}; add them with add_late_keys(), or change the "
        "store's own keys with update()",
        home.name());
  }
  LateTable& late = table(*number);
  const RepeatedFields fields(batch, std::ssize(ids), &late.keys(), home.manifest);
  Rows rows;
  try {
    rows = match(fields.fields(), Form::batch, Coverage::late_keys, late.keys().whole(),
                 home.manifest);
  } catch (const SchemaError& error) {
    fail<SchemaError>("cannot fill {}: {}", late.names(), error.what());
  }
  if (rows.count != std::ssize(ids))
    fail<SchemaError>("the fill has {} rows for {} ids", rows.count, ids.size());
  for (std::string& warning : rows.warnings) home.warn(std::move(warning));
  return late.fill(ids, rows, [this] { shared().changes.count(); });
}

void LateKeys::require_filled(const Reading& reading, const Selection& keys,
                              std::span<const int64_t> ids) {
  const Needs needs(*this, keys.late_tables, reading.window());
  for (const int64_t id : ids) {
    const int32_t lacking = needs.lacking(id);
    if (lacking == kNotLate || !reading.is_whole(id)) continue;
    fail<NotFilledError>(
        "row {} of {} has no {} yet; filled() says which rows have, and a sampler or a consumer "
        "takes only those",
        id, ring_.home().name(), table(lacking).names());
  }
}

LateKeys::Needs LateKeys::all_tables(const Window& window) {
  std::vector<int32_t> numbers(count());
  std::iota(numbers.begin(), numbers.end(), 0);
  return {*this, numbers, window};
}

void LateKeys::check_files() {
  for_each_table([](LateTable& table) { table.check_files(); });
}

void LateKeys::free_segments() {
  for_each_table([](LateTable& table) { table.free_segments(); });
}

bool LateKeys::has_changes(const Commit& /*last*/) const {
  return shared().changes.are_unflushed();
}

void LateKeys::begin_flush() { changes_before_flush_ = shared().changes.now(); }

// Even without a new fill, because appends lengthen the files and write zeros to them.
void LateKeys::sync(const Window& /*window*/) {
  if (count() == 0 || !ring_.home().is_durable()) return;
  for_each_table([&](LateTable& table) {
    table.for_each_file([&](const os::File& file) { ring_.sync(file); });
    table.touch_files();
  });
  ring_.sync(ring_.home().folder);
}

void LateKeys::end_flush(const Window& /*window*/) {
  shared().changes.mark_flushed(changes_before_flush_);
}

int64_t LateKeys::oldest_not_overwritten(const Window& window) {
  int64_t oldest = window.tail;
  for_each_table([&](LateTable& table) {
    oldest = std::max(oldest, table.stamps().oldest_not_overwritten(window));
  });
  return oldest;
}

int64_t LateKeys::find_torn_fills(const Window& window) {
  int64_t torn = 0;
  for_each_table([&](LateTable& table) { torn += table.find_torn_fills(window); });
  return torn;
}

bool LateKeys::has_torn_fill(int64_t id) {
  bool found = false;
  for_each_table([&](const LateTable& table) { found = found || table.is_torn(id); });
  return found;
}

void LateKeys::repair(const Window& window) {
  for_each_table([&](LateTable& table) { table.repair(window); });
}

bool LateKeys::has_lost_rows(const Window& window) {
  bool found = false;
  for_each_table([&](LateTable& table) { found = found || table.stamps().has_lost_rows(window); });
  return found;
}

void LateKeys::erase_lost_rows(const Window& window) {
  for_each_table([&](LateTable& table) { table.stamps().erase_lost_rows(window); });
}

void LateKeys::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  for_each_table([&](LateTable& table) { table.for_each_file(rewrite); });
}

}  // namespace tdstore::core
