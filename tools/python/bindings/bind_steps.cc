#include "tools/python/bindings/store_object.h"

namespace tdstore::python {

void bind_steps(nb::class_<Store>& /*type*/) {}

}  // namespace tdstore::python
