#include "tools/python/bindings/store_object.h"

namespace tdstore::python {

void bind_edits(nb::class_<Store>& /*type*/) {}

}  // namespace tdstore::python
