#include "store/rows/reshuffle.h"

#include <cstring>

#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/gather.h"

namespace tdstore::core {
namespace {

// One row of a ragged or value column.
struct VariableRow {
  std::span<const std::byte> data;
  const int64_t* sizes = nullptr;
};

std::vector<VariableRow> split(const format::Coding& coding, const std::byte* data,
                               const int64_t* sizes, int64_t count) {
  std::vector<VariableRow> rows(count);
  for (VariableRow& row : rows) {
    row = {{data, static_cast<size_t>(coding.bytes_of(sizes, coding.pieces))}, sizes};
    data += row.data.size();
    sizes += coding.pieces * coding.rank;
  }
  return rows;
}

// The data and the sizes.
std::pair<Bytes, Bytes> join(const format::Coding& coding, std::span<const VariableRow> rows) {
  const int64_t row_sizes = coding.pieces * coding.rank;
  int64_t bytes = 0;
  for (const VariableRow& row : rows) bytes += std::ssize(row.data);
  std::pair joined(allocate_bytes(bytes), allocate_bytes(std::ssize(rows) * row_sizes * 8));
  std::byte* data = joined.first.get();
  auto* sizes = reinterpret_cast<int64_t*>(joined.second.get());
  for (const VariableRow& row : rows) {
    data = std::ranges::copy(row.data, data).out;
    sizes = std::copy_n(row.sizes, row_sizes, sizes);
  }
  return joined;
}

const int64_t* as_sizes(const Bytes& sizes) {
  return reinterpret_cast<const int64_t*>(sizes.get());
}

}  // namespace

void replace_rows(Batch& batch, const std::map<int64_t, Batch>& items) {
  if (items.empty()) return;
  for (size_t i = 0; i < batch.columns.size(); ++i) {
    const Entry& entry = (*batch.schema)[i];
    if (entry.is_group) continue;
    if (!entry.is_variable()) {
      const int64_t bytes = format::byte_size(entry.dtype, entry.shape);
      for (const auto& [index, item] : items)
        std::memcpy(batch.columns[i].get() + index * bytes, item.columns[i].get(), bytes);
      continue;
    }
    const format::Coding coding(entry);
    batch.sizes.resize(batch.columns.size());
    std::vector<VariableRow> rows =
        batch.sizes[i] ? split(coding, batch.columns[i].get(), as_sizes(batch.sizes[i]), batch.rows)
                       : std::vector<VariableRow>(batch.rows);
    for (const auto& [index, item] : items)
      rows[index] = split(coding, item.columns[i].get(), as_sizes(item.sizes[i]), 1)[0];
    std::tie(batch.columns[i], batch.sizes[i]) = join(coding, rows);
  }
}

std::shared_ptr<const Schema> with_leading_shape(Schema schema, std::span<const int64_t> shape) {
  for (Entry& entry : schema) entry.shape.insert(entry.shape.begin(), shape.begin(), shape.end());
  return std::make_shared<Schema>(std::move(schema));
}

void keep_rows(Rows& rows, const WholeTable& table, std::span<const int64_t> kept) {
  std::vector<GatherColumn> columns;
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    const format::Coding* coding = table.leaves[leaf].coding;
    if (rows.stored_of(leaf) != nullptr) {
      const int64_t width = coding->pieces * int64_t{sizeof(StoredPiece)};
      std::byte* out = rows.casts.emplace_back(allocate_bytes(std::ssize(kept) * width + 1)).get();
      columns.push_back({reinterpret_cast<const std::byte*>(rows.stored[leaf]), out, width});
      rows.stored[leaf] = reinterpret_cast<const StoredPiece*>(out);
      continue;
    }
    if (table.leaves[leaf].is_variable()) {
      std::vector<VariableRow> all =
          split(*coding, rows.columns[leaf], rows.sizes[leaf], rows.count);
      for (size_t i = 0; i < kept.size(); ++i) all[i] = all[kept[i]];
      const auto [data, sizes] = join(*coding, std::span(all).first(kept.size()));
      rows.columns[leaf] = rows.casts.emplace_back(data).get();
      rows.sizes[leaf] = as_sizes(rows.casts.emplace_back(sizes));
      continue;
    }
    const int64_t width = table.leaves[leaf].dense_bytes();
    std::byte* out = rows.casts.emplace_back(allocate_bytes(std::ssize(kept) * width)).get();
    columns.push_back({std::exchange(rows.columns[leaf], out), out, width});
  }
  gather(columns, kept);
  rows.count = std::ssize(kept);
}

}  // namespace tdstore::core
