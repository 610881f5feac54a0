#include "tools/python/bindings/module.h"

#include "format/limits.h"
#include "tdstore/options.h"
#include "tools/python/bindings/tensors.h"

NB_MODULE(_native, module) {
  // Stores that are still open at exit are closed after the interpreter has ended.
  nanobind::set_leak_warnings(false);
  module.attr("plain_tensor_types") = tdstore::python::Library::get().plain_tensor_types;
  tdstore::python::connect_interpreter();
  tdstore::python::bind_trees(module);
  tdstore::python::bind_store(module);
  tdstore::python::bind_samplers(module);
  tdstore::python::bind_staging(module);
  tdstore::python::bind_params(module);
  tdstore::python::bind_shards(module);
  tdstore::python::bind_conversions(module);
  module.def("set_num_threads", tdstore::set_num_threads);
  module.def("get_num_threads", tdstore::get_num_threads);
  module.def("is_dtype", [](const char* name) { return tdstore::parse_dtype(name).has_value(); });
  module.attr("max_prefetch_depth") = tdstore::format::kMaxPrefetchDepth;
  module.attr("version") = TDSTORE_VERSION;
}
