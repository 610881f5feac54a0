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

int64_t read_value(const core::Batch& batch, int64_t index) {
  core::Batch row{batch.schema, 1, batch.columns};
  bool is_zeros = true;
  for (size_t i = 0; i < row.columns.size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    if (entry.is_group || entry.is_encoded() || entry.name == "index") continue;
    const int64_t width = dtype_size(entry.dtype) * (entry.shape.empty() ? 1 : entry.shape[0]);
    std::byte* bytes = batch.columns[i].get() + index * width;
    row.columns[i] = core::Bytes(batch.columns[i], bytes);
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

void Model::drop_before(int64_t id) {
  values.erase(values.begin(), values.begin() + (std::clamp(id, tail(), head) - tail()));
}

std::string Model::text() const {
  constexpr std::array kKinds{"nothing", "save", "store"};
  return fmt::format("<{}, capacity {}, ids [{}, {}), values {}, attrs {}{}>",
                     kKinds[static_cast<size_t>(kind)], capacity.value_or(-1), tail(), head, values,
                     attrs, has_extra_key ? ", added key" : "");
}

void require_same(const Model& seen, const Model& expected, std::string_view who) {
  if (seen != expected) require(false, "{} has {}, not {}", who, seen.text(), expected.text());
}

void require_verified(const VerifyReport& report) {
  if (!report.ok()) require(false, "verify says: {}", report.problems.front().message);
}

bool has_extra_key(const core::Store& store) {
  const auto schema = store.schema();
  return schema && std::ranges::count(*schema, kExtraKey, &core::Entry::name) > 0;
}

Values read_values(const core::Batch& batch) {
  EncodedKeys::check(batch);
  Values values(batch.rows);
  for (int64_t i = 0; i < batch.rows; ++i) values[i] = read_value(batch, i);
  return values;
}

Model observe(const core::Store& store) {
  Model seen{.kind = Model::Kind::store,
             .capacity = store.capacity(),
             .head = store.write_count(),
             .values = store.schema() ? read_values(store.slice({})) : Values(),
             .attrs = store.attrs(),
             .has_extra_key = has_extra_key(store)};
  require(store.ids() == IdRange{seen.tail(), seen.head}, "the rows do not match their ids");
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
