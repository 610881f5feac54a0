// The methods of a store for late keys, the names of consumers, and the rate limit.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "store/schema/ids.h"
#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

nb::object to_mask(const Store& self, const Shape& shape, const std::vector<bool>& flags) {
  return self.output().array(DType::boolean, shape,
                             std::vector<uint8_t>(flags.begin(), flags.end()));
}

nb::list to_list(const Keys& keys) {
  nb::list names;
  for (const Key& key : keys) names.append(to_names(key));
  return names;
}

void bind_late_keys(nb::class_<Store>& type) {
  type.def(
      "add_late_keys",
      [](Store& self, nb::handle example, nb::handle ragged) {
        const LateKeyOptions options{to_keys(ragged)};
        const Input input(self.output(), example);
        self.call([&](Engine& store) { store.add_late_keys(input.fields(), options); });
      },
      kAny, kAny);
  type.def(
      "fill",
      [](Store& self, nb::handle given_ids, nb::handle data) {
        const Ids ids(given_ids, "ids");
        const auto schema = self.call([](Engine& store) { return store.schema_with_late_keys(); });
        const Input input(self.output(), data, 1, schema.get());
        self.output().prepare();
        Shape shape;
        const std::vector<bool> is_filled = self.call([&](Engine& store) {
          const core::FlatUpdate fill(ids.given(), input.fields(), schema);
          shape = fill.shape();
          return store.fill(fill.ids(), fill.fields());
        });
        return to_mask(self, shape, is_filled);
      },
      kAny, kAny);
  type.def(
      "filled",
      [](Store& self, nb::handle given_ids, nb::handle given_keys) {
        const Ids ids(given_ids, "ids");
        const Keys keys = to_keys(given_keys);
        return to_mask(self, ids.shape,
                       self.call([&](Engine& store) { return store.filled(ids.values, keys); }));
      },
      kAny, kAny);
  type.def("late_keys", [](Store& self) {
    return to_list(self.call([](Engine& store) { return store.late_keys(); }));
  });
}

void bind_rate_limit(nb::class_<Store>& type) {
  type.def("rate_limit", [](Store& self) -> nb::object {
    const auto limit = self.call([](Engine& store) { return store.rate_limit(); });
    if (!limit) return nb::none();
    return nb::make_tuple(limit->samples_per_insert, limit->min_size, limit->error_buffer);
  });
  type.def(
      "set_rate_limit",
      [](Store& self, nb::handle given) {
        const std::optional<RateLimit> limit = to_rate_limit(given);
        self.call([&](Engine& store) { store.set_rate_limit(limit); });
      },
      kAny);
  type.def("can_append", method<int64_t>(&Engine::can_append));
  type.def("can_sample", method<>(&Engine::can_sample));
  type.def("charge_samples", method<int64_t>(&Engine::charge_samples));
}

}  // namespace

std::optional<RateLimit> to_rate_limit(nb::handle given) {
  if (given.is_none()) return std::nullopt;
  return RateLimit{nb::cast<double>(given.attr("samples_per_insert")),
                   nb::cast<int64_t>(given.attr("min_size")),
                   nb::cast<double>(given.attr("error_buffer"))};
}

void bind_pipelines(nb::class_<Store>& type) {
  bind_late_keys(type);
  bind_rate_limit(type);
  type.def("finish", method<>(&Engine::finish));
  type.def("resume", method<>(&Engine::resume));
  type.def("finished", method<>(&Engine::finished));
  type.def("drop_consumer", [](Store& self, nb::handle given) {
    const std::string name(name_of(given));
    self.call([&](Engine& store) { store.drop_consumer(name); });
  });
  type.def("consumers", [](Store& self) {
    nb::list all;
    for (const ConsumerStatus& one : self.call([](Engine& store) { return store.consumers(); })) {
      all.append(nb::make_tuple(one.name,
                                nb::make_tuple(one.members, one.done, one.held, one.waiting,
                                               one.skipped, one.position, one.may_skip),
                                to_list(one.waits_for)));
    }
    return all;
  });
}

}  // namespace tdstore::python
