// The Python object that holds a core::Subset.
#pragma once

#include "tdstore/core/subset.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {

struct SubsetObject {
  Store& store() const { return *nb::inst_ptr<Store>(owner); }
  // Runs `work` on the subset, and then passes on the store's warnings.
  template <class Work>
  auto call(const Work& work) const {
    return store().call([&](core::Store& /*store*/) { return work(engine); });
  }

  nb::object owner;  // the Store, which outlives `engine` and so is the one to close the handle
  core::Subset engine;
};

}  // namespace tdstore::python
