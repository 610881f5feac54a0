// core::Params. tdstore._params finds a model's tensors.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "format/text.h"
#include "tdstore/core/params.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/rows.h"

namespace tdstore::python {
namespace {

// From tuples of names, dtype, shape and address. The caller keeps the tensors alive.
std::vector<core::Weight> to_weights(const nb::list& given) {
  std::vector<core::Weight> weights(given.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    core::Weight& weight = weights[i];
    const nb::object parts = given[i];
    for (const nb::handle name : parts[0]) weight.key.names.emplace_back(name_of(name));
    const std::optional<DType> dtype = parse_dtype(name_of(parts[1]));
    if (!dtype)
      fail<SchemaError>("{} is {}, which cannot be stored", quote_key(weight.key),
                        name_of(parts[1]));
    weight.dtype = *dtype;
    weight.shape = nb::cast<Shape>(parts[2]);
    weight.data = PyLong_AsVoidPtr(nb::object(parts[3]).ptr());
  }
  return weights;
}

}  // namespace

void bind_params(nb::module_& module) {
  using core::Params;
  nb::class_<Params>(module, "Params")
      .def(nb::init<Path>())
      .def("publish",
           [](Params& params, nb::handle model, nb::handle output) {
             const Input input(Output(output), model);
             return call_engine([&] { return params.publish(input.fields()); });
           })
      .def("fetch",
           [](const Params& params, const nb::list& model) {
             const std::vector<core::Weight> weights = to_weights(model);
             return call_engine([&] { return params.fetch(weights); });
           })
      .def("load",
           [](const Params& params, const nb::list& model, nb::handle output) -> nb::object {
             const std::vector<core::Weight> weights = to_weights(model);
             std::optional<Params::Copy> copy = call_engine([&] { return params.load(weights); });
             if (!copy) return nb::none();
             return nb::make_tuple(copy->version, Output(output).batch(std::move(copy->row), true));
           })
      .def("wait",
           [](const Params& params, int64_t newer_than, double timeout) {
             return call_engine([&] { return params.wait(newer_than, Seconds(timeout)); });
           })
      .def("version",
           [](const Params& params) { return call_engine([&] { return params.version(); }); })
      .def("path", &Params::path)
      .def("flush", [](Params& params) { call_engine([&] { params.flush(); }); })
      .def("close", [](Params& params) { call_engine([&] { params.close(); }); });
}

}  // namespace tdstore::python
