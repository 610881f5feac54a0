// Keys, between Python's tuples of strings and the engine's. All need the GIL.
#pragma once

#include "tdstore/options.h"
#include "tools/python/bindings/interpreter.h"

namespace tdstore::python {

// Throws SchemaError unless it is a string that has a UTF-8 form. Borrowed from `name`.
std::string_view name_of(nb::handle name);
Keys to_keys(nb::handle keys);
nb::tuple to_names(const Key& key);

}  // namespace tdstore::python
