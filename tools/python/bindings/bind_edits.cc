// The methods of a store that edit a data set.

#include <nanobind/stl/pair.h>

#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"
#include "tools/python/bindings/subset_object.h"

namespace tdstore::python {
namespace {

Key key_from_names(nb::handle names) { return to_keys(nb::make_tuple(names)).front(); }

ExtendFromOptions extend_options(nb::handle rename) {
  ExtendFromOptions options;
  for (const nb::handle pair : rename) {
    const Keys keys = to_keys(pair);
    options.rename[keys.at(0)] = keys.at(1);
  }
  return options;
}

}  // namespace

void bind_edits(nb::class_<Store>& type) {
  type.def("extend_from", [](Store& self, Store& source, nb::handle rename) {
    const ExtendFromOptions options = extend_options(rename);
    const Engine* from = source.call([](Engine& store) { return &store; });
    return to_pair(self.call([&](Engine& store) { return store.extend_from(*from, options); }));
  });
  type.def("extend_from", [](Store& self, const SubsetObject& source, nb::handle rename) {
    const ExtendFromOptions options = extend_options(rename);
    return to_pair(
        self.call([&](Engine& store) { return store.extend_from(source.engine, options); }));
  });
  type.def("set_hidden", [](Store& self, nb::handle ids, nb::handle episodes, bool is_hidden) {
    const HideOptions rows{Ids(ids, "ids").values, Ids(episodes, "episodes").values};
    return self.call(
        [&](Engine& store) { return is_hidden ? store.hide(rows) : store.unhide(rows); });
  });
  type.def("hidden_ids", [](Store& self) {
    std::vector<int64_t> ids = self.call([](Engine& store) { return store.hidden_ids(); });
    const Shape shape{std::ssize(ids)};
    return self.output().array(DType::int64, shape, std::move(ids));
  });
  type.def("drop_key", [](Store& self, nb::handle names) {
    const Key key = key_from_names(names);
    self.call([&](Engine& store) { store.drop_key(key); });
  });
  type.def("rename_key", [](Store& self, nb::handle old_names, nb::handle new_names) {
    const Key old_key = key_from_names(old_names);
    const Key new_key = key_from_names(new_names);
    self.call([&](Engine& store) { store.rename_key(old_key, new_key); });
  });
}

}  // namespace tdstore::python
