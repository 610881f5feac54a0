#include "tools/python/bindings/module.h"

namespace tdstore::python {

void bind_subsets(nb::module_& /*module*/) {}

}  // namespace tdstore::python
