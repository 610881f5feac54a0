// Store.shift, Store.locate, and Store.get.

#include "tdstore/core/steps.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

nb::tuple shift_rows(Store& self, nb::handle given_ids, nb::handle given_offsets) {
  const Ids ids(given_ids, "ids");
  const Ids offsets(given_offsets, "offsets");
  const core::Shifted shifted =
      self.call([&](Engine& store) { return store.shift(ids.given(), offsets.given()); });
  return nb::make_tuple(self.output().array(DType::int64, shifted.shape, shifted.ids),
                        self.output().array(DType::boolean, shifted.shape, shifted.mask));
}

nb::tuple locate_rows(Store& self, nb::handle given_ids) {
  const Ids ids(given_ids, "ids");
  const core::Located located = self.call([&](Engine& store) { return store.locate(ids.values); });
  return nb::make_tuple(self.output().array(DType::int64, ids.shape, located.episodes),
                        self.output().array(DType::int64, ids.shape, located.steps));
}

nb::object get_rows(Store& self, nb::handle given_ids, nb::handle given_keys, nb::handle form,
                    bool keeps_shape, bool decodes) {
  const Ids ids(given_ids, "ids");
  const Keys keys = to_keys(given_keys);
  const RaggedAs ragged_as = to_ragged_as(form);
  const core::Decode decode = decodes ? core::Decode::all : core::Decode::all_but_jpeg;
  core::Batch batch = self.call([&](Engine& store) {
    if (keeps_shape) return store.get_in_shape(ids.given(), keys, decode);
    const auto batch_size_of_row = [&] { return core::row_batch_size(store.schema()); };
    return store.get(core::one_id_per_row(ids.given(), "ids", batch_size_of_row), keys, decode);
  });
  return self.output().batch(std::move(batch), keeps_shape && ids.shape.empty(), ragged_as);
}

}  // namespace

void bind_steps(nb::class_<Store>& type) {
  type.def("shift", shift_rows, kAny, kAny)
      .def("locate", locate_rows, kAny)
      .def("get", get_rows, kAny, kAny, kAny, kAny, kAny);
}

}  // namespace tdstore::python
