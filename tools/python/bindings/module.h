// The parts of tdstore._native. Its types are in _native.pyi, and only the package uses it.
#pragma once

#include "tdstore/options.h"
#include "tools/python/bindings/interpreter.h"

namespace tdstore::python {

// From a tdstore._options.Options.
StoreOptions to_options(nb::handle given);

void bind_trees(nb::module_& module);
void bind_store(nb::module_& module);
void bind_subsets(nb::module_& module);
void bind_samplers(nb::module_& module);
void bind_consumers(nb::module_& module);
void bind_adapters(nb::module_& module);
void bind_staging(nb::module_& module);
void bind_view(nb::module_& module);
void bind_params(nb::module_& module);
void bind_shards(nb::module_& module);
void bind_conversions(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_command_line(nb::module_& module);

}  // namespace tdstore::python
