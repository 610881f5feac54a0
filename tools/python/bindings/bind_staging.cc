// Drawing ahead, straight into the caller's memory, for tdstore._prefetch.

#include <nanobind/stl/vector.h>

#include "store/memory/arena.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// Ends the wait of a draw on another thread.
struct Stop {
  std::atomic<bool> is_set{false};
};

core::Arena arena_at(nb::handle address, size_t size) {
  return core::Arena({static_cast<std::byte*>(PyLong_AsVoidPtr(address.ptr())), size});
}

}  // namespace

// Each draw gives the batch, which does not keep the memory alive, and how many bytes it uses
// there.
void bind_staging(nb::module_& module) {
  nb::class_<Stop>(module, "Stop").def(nb::init<>()).def("set", [](Stop& stop) {
    stop.is_set = true;
  });
  module.def("begin_epoch", [](Sampler& sampler, const Stop& stop) {
    call_engine([&] { sampler.engine.begin_epoch(&stop.is_set); });
  });
  module.def("next_into",
             [](Sampler& sampler, nb::handle address, size_t size, nb::handle form,
                const Stop& stop) -> nb::object {
               const RaggedAs ragged_as = to_ragged_as(form);
               core::Arena arena = arena_at(address, size);
               std::optional<core::Batch> batch =
                   call_engine([&] { return sampler.engine.next(std::ref(arena), &stop.is_set); });
               give_warnings_of(sampler.engine);
               if (!batch) return nb::none();
               return nb::make_tuple(sampler.output.batch(std::move(*batch), false, ragged_as),
                                     arena.used());
             });
  module.def(
      "take_into",
      [](Consumer& consumer, nb::handle address, size_t size, nb::handle form, const Stop& stop,
         nb::list ids) -> nb::object {
        const RaggedAs ragged_as = to_ragged_as(form);
        core::Arena arena = arena_at(address, size);
        std::optional<core::Taken> taken = call_engine([&] {
          return consumer.engine.take({.ahead_until = &stop.is_set, .allocator = std::ref(arena)});
        });
        if (!taken) return nb::none();
        ids.append(taken->ids);
        give_warnings_of(consumer.engine);
        return nb::make_tuple(consumer.output.batch(std::move(taken->batch), false, ragged_as),
                              arena.used());
      });
}

}  // namespace tdstore::python
