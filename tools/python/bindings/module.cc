#include "tools/python/bindings/module.h"

#include <nanobind/stl/array.h>

#include "format/encoded.h"
#include "format/limits.h"
#include "store/arguments.h"
#include "store/schema/key_names.h"
#include "tdstore/options.h"
#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/output.h"

namespace tdstore::python {
namespace {

// The engine's names and tags, so that the package spells none of them itself.
void bind_constants(nb::module_& module) {
  nb::list groups;
  for (const Key& group : core::usual_groups()) groups.append(to_names(group));
  module.attr("usual_groups") = nb::tuple(groups);
  module.attr("end_flag_names") = nb::tuple(nb::cast(core::kEndFlagNames));
  module.attr("default_episode_key") = to_names(core::default_episode_key());
  module.attr("text_tag") = nb::bytes(&format::kTextTag, 1);
  module.attr("bytes_tag") = nb::bytes(&format::kBytesTag, 1);
  module.attr("json_tag") = nb::bytes(&format::kJsonTag, 1);
  module.attr("max_encoded_row_bytes") = format::kMaxEncodedRowBytes;
  module.attr("default_jpeg_quality") = kDefaultJpegQuality;
  module.attr("max_rank") = format::kMaxRank;
  module.attr("max_prefetch_depth") = format::kMaxPrefetchDepth;
}

}  // namespace
}  // namespace tdstore::python

NB_MODULE(_native, module) {
  // Stores that are still open at exit are closed after the interpreter has ended.
  nanobind::set_leak_warnings(false);
  tdstore::python::Library::get();
  tdstore::python::connect_interpreter();
  tdstore::python::bind_constants(module);
  tdstore::python::bind_trees(module);
  tdstore::python::bind_store(module);
  tdstore::python::bind_subsets(module);
  tdstore::python::bind_samplers(module);
  tdstore::python::bind_consumers(module);
  tdstore::python::bind_adapters(module);
  tdstore::python::bind_staging(module);
  tdstore::python::bind_view(module);
  tdstore::python::bind_params(module);
  tdstore::python::bind_shards(module);
  tdstore::python::bind_conversions(module);
  tdstore::python::bind_formats(module);
  tdstore::python::bind_command_line(module);
  module.def("set_num_threads", tdstore::set_num_threads);
  module.def("get_num_threads", tdstore::get_num_threads);
  module.def("dtype_size", [](const char* name) {
    const std::optional<tdstore::DType> dtype = tdstore::parse_dtype(name);
    return dtype ? tdstore::dtype_size(*dtype) : 0;
  });
  module.def(
      "check_output", [](nanobind::handle name) { return tdstore::python::Output(name).name(); },
      nanobind::arg().none());
  module.def("fits_memory", tdstore::core::fits_memory);
  module.attr("version") = TDSTORE_VERSION;
}
