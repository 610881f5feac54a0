#include "tests/model/model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

// Empty if the batch has no such key.
Values int64_column(const core::Batch& batch, std::string_view name) {
  const auto found = std::ranges::find(*batch.schema, name, &core::Entry::name);
  if (found == batch.schema->end()) return {};
  const auto* first =
      reinterpret_cast<const int64_t*>(batch.columns[found - batch.schema->begin()].get());
  return {first, first + batch.rows};
}

// A row that was allocated after the key was added has no remark, even once it is updated.
void check_remarks(const core::Batch& batch) {
  const auto found = std::ranges::find(*batch.schema, kRemarkKey, &core::Entry::name);
  if (found == batch.schema->end()) return;
  const size_t at = found - batch.schema->begin();
  const auto* text = reinterpret_cast<const char*>(batch.columns[at].get());
  for (int64_t row = 0; row < batch.rows; ++row) {
    const std::string_view remark(text,
                                  reinterpret_cast<const int64_t*>(batch.sizes[at].get())[row]);
    require(remark == kRemark || remark.empty(), "torn row: the added text is '{}'", remark);
    text += remark.size();
  }
}

int64_t read_value(const core::Batch& batch, int64_t index) {
  core::Batch row{batch.schema, 1, batch.columns};
  bool is_zeros = true;
  for (size_t i = 0; i < row.columns.size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    if (entry.is_group || entry.is_encoded() || entry.name == "index") continue;
    const int64_t width = dtype_size(entry.dtype) * (entry.shape.empty() ? 1 : entry.shape[0]);
    std::byte* bytes = batch.columns[i].get() + index * width;
    row.columns[i] = core::Bytes(batch.columns[i], bytes);
    if (entry.name != kExtraKey)
      is_zeros &= std::all_of(bytes, bytes + width, [](std::byte b) { return b == std::byte{0}; });
  }
  if (is_zeros) return kZeros;
  for (const int64_t extra : int64_column(row, kExtraKey))
    require(extra == kExtraValue, "torn row: the added key holds {}", extra);
  return values_of(row).front();
}

}  // namespace

bool Model::has_rows_of(const Model& other) const {
  for (int64_t id = other.tail(); id < other.head; ++id) {
    if (!is_live(id) || at(id) != other.at(id)) return false;
  }
  return true;
}

void Model::append(const Values& rows) {
  values.insert(values.end(), rows.begin(), rows.end());
  head += std::ssize(rows);
  if (capacity) drop_before(head - *capacity);
}

void Model::update(const Values& ids, const Values& rows) {
  for (size_t i = 0; i < ids.size(); ++i) {
    if (is_live(ids[i])) values[ids[i] - tail()] = rows[i];
  }
}

void Model::set_hidden(const Values& ids, bool is_hidden) {
  for (const int64_t id : ids) {
    if (!is_hidden) hidden.erase(id);
    if (is_hidden && is_live(id)) hidden.insert(id);
  }
}

void Model::drop_before(int64_t id) {
  hidden.erase(hidden.begin(), hidden.lower_bound(id));
  values.erase(values.begin(), values.begin() + (std::clamp(id, tail(), head) - tail()));
}

std::string Model::text() const {
  constexpr std::array kKinds{"nothing", "save", "store"};
  constexpr std::array kAdded{"", ", added keys", ", added keys under next"};
  return fmt::format("<{}, capacity {}, ids [{}, {}), values {}, hidden {}, attrs {}{}>",
                     kKinds[static_cast<size_t>(kind)], capacity.value_or(-1), tail(), head, values,
                     hidden, attrs, kAdded[static_cast<size_t>(added)]);
}

void require_same(const Model& seen, const Model& expected, std::string_view who) {
  if (seen != expected) require(false, "{} has {}, not {}", who, seen.text(), expected.text());
}

void require_verified(const VerifyReport& report) {
  if (!report.ok()) require(false, "verify says: {}", report.problems.front().message);
}

Added added_keys_of(const core::Store& store) {
  const auto schema = store.schema();
  if (!schema) return Added::nowhere;
  const auto found = std::ranges::find(*schema, kAddedGroup, &core::Entry::name);
  if (found == schema->end()) return Added::nowhere;
  return found->parent == 0 ? Added::at_root : Added::under_next;
}

Values read_values(const core::Batch& batch) {
  if (!int64_column(batch, "origin").empty()) EncodedKeys::check(batch);
  Values values(batch.rows);
  for (int64_t i = 0; i < batch.rows; ++i) values[i] = read_value(batch, i);
  check_remarks(batch);
  return values;
}

Model observe(const core::Store& store) {
  Model seen{.kind = Model::Kind::store,
             .capacity = store.capacity(),
             .head = store.write_count(),
             .values = store.schema() ? read_values(store.slice({})) : Values(),
             .attrs = store.attrs(),
             .added = added_keys_of(store)};
  require(store.ids() == IdRange{seen.tail(), seen.head}, "the rows do not match their ids");
  for (const int64_t id : store.hidden_ids()) seen.hidden.insert(id);
  return seen;
}

Model observe(const Path& path) {
  std::optional<core::Store> store;
  try {
    store = core::Store::open(path);
  } catch (const IoError& error) {
    if (error.code != ENOENT) throw;
    return {};
  }
  try {
    require_verified(store->verify());
  } catch (const UnsupportedError&) {
    const int64_t rows = core::load(path).shape.at(0);
    return {.kind = Model::Kind::save, .head = rows, .values = read_values(store->slice({}))};
  }
  return observe(*store);
}

Values sampled_ids(const core::Batch& sample) { return int64_column(sample, "index"); }

}  // namespace tdstore::testing
