// Shortcuts for the TorchRL and Stable-Baselines3 adapters, whose calls are so short that a few
// steps in Python would double them.

#include <nanobind/stl/optional.h>

#include <cstring>
#include <numeric>

#include "format/shape.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// From [slices, steps] to [slices * steps], without a copy.
void join_slices(core::Batch& batch) {
  // Guarded by the GIL. Output::batch is quicker for a schema that it has seen.
  static auto* const last = new std::array<std::shared_ptr<const core::Schema>, 2>;
  auto& [of_slices, of_steps] = *last;
  if (of_slices != batch.schema) {
    core::Schema schema = *batch.schema;
    for (core::Entry& entry : schema) entry.shape.erase(entry.shape.begin());
    of_steps = std::make_shared<core::Schema>(std::move(schema));
    of_slices = batch.schema;
  }
  batch.rows *= of_slices->front().shape[0];
  batch.schema = of_steps;
}

// The first batch that the sampler would draw from this seed.
nb::object draw(Sampler& sampler, uint64_t seed, double beta, std::optional<double> timeout,
                bool is_flat) {
  core::Batch batch = call_engine([&] {
    sampler.engine.load_state_dict({.seed = seed, .beta = beta});
    return sampler.engine.sample({}, to_seconds(timeout));
  });
  give_warnings_of(sampler.engine);
  if (is_flat && !batch.schema->front().shape.empty()) join_slices(batch);
  return sampler.output.batch(std::move(batch), false, RaggedAs::lazy);
}

// Like arange, and with no dimension if there is no count.
nb::object count_from(Store& store, int64_t start, std::optional<size_t> count) {
  std::vector<int64_t> numbers(count.value_or(1));
  std::iota(numbers.begin(), numbers.end(), start);
  const Shape shape = count ? Shape{std::ssize(numbers)} : Shape{};
  return store.output().array(DType::int64, shape, std::move(numbers));
}

// A copy of shape [rows, 1], or None unless `values` has one T for each row. None stands for zeros.
template <class T>
nb::object as_column(Store& store, DType dtype, nb::handle values, size_t rows, const auto& edit) {
  std::vector<T> column(rows);
  if (!values.is_none()) {
    const std::optional<Dense> dense = as_dense(values);
    if (!dense || dense->dtype != dtype ||
        std::cmp_not_equal(format::byte_size(dtype, dense->shape), rows * sizeof(T)))
      return nb::none();
    std::memcpy(column.data(), dense->data, rows * sizeof(T));
  }
  edit(column);
  const Shape shape{std::ssize(column), 1};
  return store.output().array(dtype, shape, std::move(column));
}

// A flag of slices that lie end to end, with one step of each slice set.
nb::object mark_step(Store& store, nb::handle flag, size_t slices, size_t length, size_t step) {
  return as_column<uint8_t>(store, DType::boolean, flag, slices * length, [&](auto& marks) {
    for (size_t slice = 0; slice < slices; ++slice) marks.at(slice * length + step) = 1;
  });
}

nb::object index_column(Store& store, nb::handle index, size_t rows) {
  return as_column<int64_t>(store, DType::int64, index, rows, [](auto& /*ids*/) {});
}

// One step of each environment, in contiguous arrays that the caller fills before each append.
struct StepArrays {
  Input input;
};

}  // namespace

void bind_adapters(nb::module_& module) {
  module.def("draw", draw, nb::arg(), nb::arg(), nb::arg(), kAny, nb::arg());
  module.def("count_from", count_from, nb::arg(), nb::arg(), kAny);
  module.def("mark_step", mark_step, nb::arg(), kAny, nb::arg(), nb::arg(), nb::arg());
  module.def("index_column", index_column);
  nb::class_<StepArrays>(module, "StepArrays")
      .def("__init__", [](StepArrays* self, Store& store,
                          nb::handle arrays) { new (self) StepArrays{store.input(arrays, 1)}; })
      .def("append_to", [](const StepArrays& self, Store& store) {
        store.call(
            [&](Engine& engine) { engine.extend_streams(self.input.fields(), nullptr, {}); });
      });
}

}  // namespace tdstore::python
