// What only tdstore.ray needs: batches as plain columns, and the engine's rules for what it joins.
//
// A column is a tuple of (names, kind, dtype, rank, shape, data), and columns come in the order of
// a Schema. A dense column's data is an array, of unsigned integers if NumPy lacks the dtype. That
// of a ragged or value column is a list with a bytes object for each piece, which holds the piece's
// sizes and then its data, so that rows can be dealt without being decoded. A group has no data.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <array>
#include <cstring>
#include <map>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/encoded/padding.h"
#include "store/memory/buffer_pool.h"
#include "store/priorities/priorities.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// In the order of core::Entry::Kind.
constexpr auto kKindNames = std::to_array<std::string_view>({"dense", "ragged", "value"});

nb::list pack_column(const core::Batch& batch, size_t index) {
  const core::Entry& entry = (*batch.schema)[index];
  const format::Coding coding(entry);
  const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[index].get());
  const auto* data = reinterpret_cast<const char*>(batch.columns[index].get());
  nb::list pieces;
  std::string piece;
  for (int64_t left = batch.rows * coding.pieces; left > 0; --left) {
    const int64_t bytes = coding.bytes_of(sizes, 1);
    piece.assign(reinterpret_cast<const char*>(sizes), size_t{8} * entry.rank).append(data, bytes);
    pieces.append(nb::bytes(static_cast<const void*>(piece.data()), piece.size()));
    sizes += entry.rank;
    data += bytes;
  }
  return pieces;
}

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

nb::object unpack(const nb::list& columns, int64_t rows, nb::handle form, nb::handle output) {
  const RaggedAs ragged_as = to_ragged_as(form);
  const auto schema = std::make_shared<core::Schema>();
  core::Batch batch{.schema = schema, .rows = rows, .columns = {}};
  std::map<std::vector<std::string>, int32_t> groups;
  for (const nb::handle item : columns) {
    auto names = nb::cast<std::vector<std::string>>(item[0]);
    const auto kind = nb::cast<std::string>(item[1]);
    const auto shape = nb::cast<Shape>(item[4]);
    const nb::object given = item[5];
    core::Entry& entry = schema->emplace_back(
        core::Entry{.is_group = kind == "group",
                    .dtype = parse_dtype(nb::cast<std::string>(item[2])).value(),
                    .shape = {shape.begin() + 1, shape.end()},
                    .rank = nb::cast<int32_t>(item[3])});
    if (entry.is_group) {
      groups[names] = static_cast<int32_t>(schema->size() - 1);
    } else {
      entry.kind =
          static_cast<core::Entry::Kind>(std::ranges::find(kKindNames, kind) - kKindNames.begin());
    }
    if (!names.empty()) {
      entry.name = names.back();
      names.pop_back();
      entry.parent = groups.at(names);
    }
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
  return Output(output).batch(std::move(batch), false, ragged_as);
}

nb::object one_id_per_row(nb::handle given, nb::handle batch_size_of_row) {
  std::vector<int64_t> ids = core::one_id_per_row(Ids(given, "ids").given(), "ids", [&] {
    return nb::cast<Shape>(run_python([&] { return batch_size_of_row(); }));
  });
  const Shape shape{std::ssize(ids)};
  return Output::numpy().array(DType::int64, shape, std::move(ids));
}

// A shard would check these too, but its answer would come late, and only for its own rows.
nb::object checked_priorities(nb::handle given_ids, nb::handle given) {
  const Ids ids(given_ids, "ids");
  const Numbers<double> priority(given, "priority");
  core::check_priority_shape(ids.shape, priority.shape);
  std::vector<float> values;
  if (!ids.values.empty()) values = core::checked_priorities(priority.values, ids.values);
  const Shape shape{std::ssize(values)};
  return Output::numpy().array(DType::float32, shape, std::move(values));
}

nb::object repeat_nearest_step(nb::handle given) {
  Ids steps(given, "steps");
  core::repeat_nearest_step(steps.values, 0);
  return Output::numpy().array(DType::int64, steps.shape, std::move(steps.values));
}

}  // namespace

nb::list to_columns(core::Batch batch) {
  nb::list columns;
  for (size_t i = 0; i < batch.schema->size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    const Shape shape = format::with_rows(batch.rows, entry.shape);
    nb::object data = nb::none();
    if (entry.is_variable()) {
      data = pack_column(batch, i);
    } else if (!entry.is_group) {
      const DType carrier =
          is_numpys_own(entry.dtype) ? entry.dtype : unsigned_of_size(entry.dtype);
      data = Output::numpy().array(carrier, shape, std::move(batch.columns[i]));
    }
    const char* kind =
        entry.is_group ? "group" : kKindNames.at(static_cast<size_t>(entry.kind)).data();
    columns.append(nb::make_tuple(to_names(core::key_of(*batch.schema, i)), kind,
                                  dtype_name(entry.dtype).data(), entry.rank, shape, data));
  }
  return columns;
}

void bind_shards(nb::module_& module) {
  module.def("unpack", unpack, kAny, kAny, kAny, kAny);
  module.def("one_id_per_row", one_id_per_row, kAny, kAny);
  module.def("checked_priorities", checked_priorities, kAny, kAny);
  module.def("repeat_nearest_step", repeat_nearest_step);
  module.def("claim", method<>(&Engine::claim));
  module.def("claimed_ids", [](Store& self) {
    return to_pair(self.call([](Engine& store) { return store.claimed_ids(); }));
  });
}

}  // namespace tdstore::python
