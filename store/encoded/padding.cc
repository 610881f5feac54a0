#include "store/encoded/padding.h"

#include <algorithm>
#include <cstring>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"

namespace tdstore::core {
namespace {

// Calls `put` with each innermost line of a piece, in order: its offset in a box of shape `box`,
// and its length, both in elements.
template <class Put>
void for_each_line(std::span<const int64_t> sizes, std::span<const int64_t> box, int64_t offset,
                   const Put& put) {
  if (sizes.size() == 1) {
    put(offset * box[0], sizes[0]);
    return;
  }
  for (int64_t i = 0; i < sizes[0]; ++i)
    for_each_line(sizes.subspan(1), box.subspan(1), offset * box[0] + i, put);
}

// Makes entry `index` dense, and returns its mask.
Bytes pad_column(Batch& batch, size_t index, Entry& entry) {
  const int64_t count = batch.rows * format::Coding(entry).pieces;
  const auto* table = reinterpret_cast<const int64_t*>(batch.sizes[index].get());
  const auto sizes_of = [&](int64_t piece) {
    return std::span(table + piece * entry.rank, entry.rank);
  };
  Shape box(entry.rank);
  for (int64_t piece = 0; piece < count; ++piece)
    std::ranges::transform(box, sizes_of(piece), box.begin(), std::ranges::max);
  double wanted = static_cast<double>(count);
  for (const int64_t size : box) wanted *= static_cast<double>(size);
  const int64_t element_bytes = dtype_size(entry.dtype);
  check_fits_memory(wanted / 64, 64 * (element_bytes + 1));

  const auto elements = static_cast<int64_t>(wanted);
  const Bytes padded = allocate_bytes(elements * element_bytes);
  Bytes mask = allocate_bytes(elements);
  const std::byte* next = batch.columns[index].get();
  int64_t done = 0;
  const auto pad_to = [&](int64_t offset) {
    std::memset(padded.get() + done * element_bytes, 0, (offset - done) * element_bytes);
    std::memset(mask.get() + done, 0, offset - done);
  };
  for (int64_t piece = 0; piece < count && elements > 0; ++piece) {
    for_each_line(sizes_of(piece), box, piece, [&](int64_t offset, int64_t length) {
      pad_to(offset);
      std::memcpy(padded.get() + offset * element_bytes, next, length * element_bytes);
      std::memset(mask.get() + offset, 1, length);
      next += length * element_bytes;
      done = offset + length;
    });
  }
  pad_to(elements);
  batch.columns[index] = padded;
  batch.sizes[index] = nullptr;
  entry = {entry.name, entry.parent, false, entry.dtype, entry.shape};
  entry.shape.insert(entry.shape.end(), box.begin(), box.end());
  return mask;
}

}  // namespace

Batch pad_ragged(Batch batch) {
  const std::string kMasks = "masks";
  const auto is_ragged = [](const Entry& entry) { return entry.kind == Entry::Kind::ragged; };
  const std::shared_ptr<const Schema> given = batch.schema;
  if (std::ranges::none_of(*given, is_ragged)) return batch;
  Schema schema = *given;
  // Where each group's copy is under "masks", which is made for a ragged key's ancestors alone.
  std::vector<int32_t> mirror(given->size());
  const auto add = [&](Entry entry, Bytes column) {
    schema.push_back(std::move(entry));
    batch.columns.push_back(std::move(column));
    return static_cast<int32_t>(schema.size() - 1);
  };
  const std::function<int32_t(int32_t)> mirror_of = [&](int32_t group) {
    if (mirror[group] == 0) {
      const Entry& entry = (*given)[group];
      const int32_t parent = group == 0 ? 0 : mirror_of(entry.parent);
      mirror[group] =
          add({group == 0 ? kMasks : entry.name, parent, true, entry.dtype, entry.shape}, nullptr);
    }
    return mirror[group];
  };
  for (size_t i = 1; i < given->size(); ++i) {
    const Entry& entry = (*given)[i];
    if (entry.parent == 0 && entry.name == kMasks)
      fail<SchemaError>(
          "padding puts its masks under {}, which is a stored key; leave that out with keys=",
          quote(kMasks));
    if (!is_ragged(entry)) continue;
    Bytes mask = pad_column(batch, i, schema[i]);
    const int32_t parent = mirror_of(entry.parent);
    add({entry.name, parent, false, DType::boolean, schema[i].shape}, std::move(mask));
  }
  batch.sizes.resize(schema.size());
  batch.schema = std::make_shared<Schema>(std::move(schema));
  return batch;
}

bool can_have_padding(const SliceOptions& slices) {
  return slices.pad || slices.burn_in > 0 || slices.length.size() != 1;
}

void repeat_nearest_step(std::span<int64_t> steps, int64_t first) {
  int64_t nearest = first;
  for (int64_t& step : steps) nearest = step = step < 0 ? nearest : step;
}

}  // namespace tdstore::core
