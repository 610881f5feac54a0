// What only tdstore.ray needs. It moves ragged and value columns packed: as a bytes object for each
// piece, with the piece's sizes and then its data, so that rows can be dealt without being decoded.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/encoded/padding.h"
#include "store/memory/buffer_pool.h"
#include "store/ring/priorities.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

void unpack_column(nb::handle pieces, int64_t size_bytes, core::Bytes& data, core::Bytes& sizes) {
  const auto count = static_cast<int64_t>(nb::len(pieces));
  int64_t bytes = 0;
  for (const nb::handle piece : pieces) bytes += static_cast<int64_t>(nb::len(piece)) - size_bytes;
  data = core::allocate_bytes(bytes);
  sizes = core::allocate_bytes(count * size_bytes);
  std::byte* next_data = data.get();
  std::byte* next_sizes = sizes.get();
  for (const nb::handle piece : pieces) {
    const auto packed = nb::cast<nb::bytes>(piece);
    const std::span all(static_cast<const std::byte*>(packed.data()), packed.size());
    next_sizes = std::ranges::copy(all.first(size_bytes), next_sizes).out;
    next_data = std::ranges::copy(all.subspan(size_bytes), next_data).out;
  }
}

// Each item is (name, parent, kind, dtype, rank, one row's shape, data), in the order of a Schema.
// The data is None for a group, an array for a dense column, and otherwise a list of pieces.
nb::object unpack(const nb::list& items, int64_t rows, nb::handle form) {
  const RaggedAs ragged_as = to_ragged_as(form);
  const auto schema = std::make_shared<core::Schema>();
  core::Batch batch{.schema = schema, .rows = rows, .columns = {}};
  for (const nb::handle item : items) {
    const nb::object given = item[6];
    const core::Entry& entry = schema->emplace_back(
        core::Entry{.name = nb::cast<std::string>(item[0]),
                    .parent = nb::cast<int32_t>(item[1]),
                    .is_group = given.is_none(),
                    .dtype = parse_dtype(nb::cast<std::string>(item[3])).value(),
                    .shape = nb::cast<Shape>(item[5]),
                    .kind = static_cast<core::Entry::Kind>(nb::cast<int>(item[2])),
                    .rank = nb::cast<int32_t>(item[4])});
    core::Bytes& column = batch.columns.emplace_back();
    core::Bytes& sizes = batch.sizes.emplace_back();
    if (entry.is_variable()) {
      unpack_column(given, int64_t{8} * entry.rank, column, sizes);
    } else if (!entry.is_group) {
      const int64_t bytes = rows * format::byte_size(entry.dtype, entry.shape);
      column = core::allocate_bytes(bytes);
      if (bytes > 0) std::memcpy(column.get(), as_dense(given).value().data, bytes);
    }
  }
  return to_tensordict(std::move(batch), false, ragged_as);
}

nb::object one_id_per_row(nb::handle given, nb::handle batch_size_of_row) {
  std::vector<int64_t> ids = core::one_id_per_row(Ids(given, "ids").given(), "ids", [&] {
    return nb::cast<Shape>(run_python([&] { return batch_size_of_row(); }));
  });
  const Shape shape{std::ssize(ids)};
  return tensor_from(std::move(ids), DType::int64, shape);
}

// A shard would check these too, but its answer would come late, and only for its own rows.
nb::object checked_priorities(nb::handle given_ids, nb::handle given) {
  const Ids ids(given_ids, "ids");
  const Numbers<double> priority(given, "priority");
  core::check_priority_shape(ids.shape, priority.shape);
  std::vector<float> values;
  if (!ids.values.empty()) values = core::checked_priorities(priority.values, ids.values);
  const Shape shape{std::ssize(values)};
  return tensor_from(std::move(values), DType::float32, shape);
}

nb::object repeat_nearest_step(nb::handle given) {
  Ids steps(given, "steps");
  core::repeat_nearest_step(steps.values, 0);
  return tensor_from(std::move(steps.values), DType::int64, steps.shape);
}

}  // namespace

nb::object make_packed(const core::Batch& batch, size_t index, const Shape& shape) {
  const core::Entry& entry = (*batch.schema)[index];
  const format::Coding coding(entry);
  const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[index].get());
  const auto* data = reinterpret_cast<const char*>(batch.columns[index].get());
  nb::list pieces;
  std::string piece;
  for (int64_t left = format::byte_size(DType::uint8, shape); left > 0; --left) {
    const int64_t bytes = coding.bytes_of(sizes, 1);
    piece.assign(reinterpret_cast<const char*>(sizes), size_t{8} * entry.rank).append(data, bytes);
    pieces.append(nb::bytes(static_cast<const void*>(piece.data()), piece.size()));
    sizes += entry.rank;
    data += bytes;
  }
  return nb::make_tuple(pieces, shape, static_cast<int>(entry.kind),
                        std::string(dtype_name(entry.dtype)), entry.rank);
}

void bind_shards(nb::module_& module) {
  module.def("unpack", unpack, kAny, kAny, kAny);
  module.def("one_id_per_row", one_id_per_row, kAny, kAny);
  module.def("checked_priorities", checked_priorities, kAny, kAny);
  module.def("repeat_nearest_step", repeat_nearest_step);
  module.def("claim", method<>(&Engine::claim));
  module.def("claimed_ids", [](Store& self) {
    return to_pair(self.call([](Engine& store) { return store.claimed_ids(); }));
  });
}

}  // namespace tdstore::python
