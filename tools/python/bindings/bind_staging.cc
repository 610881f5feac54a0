// Gathering a sampler's batch straight into the caller's memory, for tdstore._prefetch.

#include "store/memory/arena.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {

void bind_staging(nb::module_& module) {
  // Gives the batch, which does not keep the memory alive, and the bytes of it that it uses.
  module.def("next_into",
             [](Sampler& sampler, nb::handle address, size_t size, nb::handle form) -> nb::object {
               const RaggedAs ragged_as = to_ragged_as(form);
               core::Arena arena({static_cast<std::byte*>(PyLong_AsVoidPtr(address.ptr())), size});
               std::optional<core::Batch> batch =
                   call_engine([&] { return sampler.engine.next(std::ref(arena)); });
               if (!batch) return nb::none();
               return nb::make_tuple(sampler.output.batch(std::move(*batch), false, ragged_as),
                                     arena.used());
             });
}

}  // namespace tdstore::python
