// core::Sampler. tdstore._samplers has checked the types of its options.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "format/limits.h"
#include "tdstore/core/sampler.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/store_object.h"
#include "tools/python/bindings/subset_object.h"

namespace tdstore::python {
namespace {

using StateTuple =
    std::tuple<uint64_t, uint64_t, double, int64_t, int64_t, int64_t, int64_t, int64_t>;

// Leaves `option` as it is if the dict has no such item.
template <class T>
void read_option(const nb::dict& given, const char* name, T& option) {
  if (!given.contains(name)) return;
  if constexpr (std::is_same_v<T, Keys>) {
    option = to_keys(given[name]);
  } else if constexpr (std::is_same_v<T, std::optional<Key>>) {
    option = to_keys(nb::make_tuple(given[name])).front();
  } else {
    option = nb::cast<T>(given[name]);
  }
}

std::optional<NStep> n_step_of(const nb::dict& given) {
  if (!given.contains("n_step")) return std::nullopt;
  NStep n_step;
  read_option(given, "n_step", n_step.steps);
  read_option(given, "gamma", n_step.gamma);
  read_option(given, "reward_key", n_step.reward_key);
  read_option(given, "terminated_key", n_step.terminated_key);
  read_option(given, "next_keys", n_step.next_keys);
  return n_step;
}

// What is made of each row that is drawn.
template <class Options>
Options item_options_of(const nb::dict& given) {
  Options options{.n_step = n_step_of(given)};
  if (given.contains("windows")) {
    for (const auto& [names, offsets] : nb::cast<nb::dict>(given["windows"])) {
      options.windows.push_back(
          {to_keys(nb::make_tuple(names)).front(), nb::cast<std::vector<int64_t>>(offsets)});
    }
  }
  if (given.contains("future")) {
    Future& future = options.future.emplace();
    read_option(given, "future", future.keys);
    read_option(given, "future_discount", future.discount);
  }
  return options;
}

// `subset` is null for the whole store.
core::Sampler make_sampler(Store& store, const core::Subset* subset, const std::string& kind,
                           int64_t size, const nb::dict& given) {
  SamplerOptions options;
  to_ragged_as(given["ragged_as"]);
  read_option(given, "seed", options.seed);
  read_option(given, "keys", options.keys);
  read_option(given, "rank", options.rank);
  read_option(given, "world_size", options.world_size);
  read_option(given, "index_key", options.index_key);
  read_option(given, "weight_key", options.weight_key);
  read_option(given, "mask_key", options.mask_key);
  read_option(given, "gamma_key", options.gamma_key);
  read_option(given, "steps_key", options.steps_key);
  read_option(given, "window_mask_key", options.window_mask_key);
  read_option(given, "future_key", options.future_key);
  read_option(given, "future_steps_key", options.future_steps_key);
  const auto make = [&](const auto& specific) {
    return store.call([&](Engine& engine) {
      return subset != nullptr ? core::Sampler(*subset, size, specific, options)
                               : core::Sampler(engine, size, specific, options);
    });
  };
  const auto make_by_priority = [&](auto specific) {
    read_option(given, "alpha", specific.alpha);
    read_option(given, "beta", specific.beta);
    read_option(given, "eps", specific.eps);
    return make(specific);
  };
  if (kind == "prioritized") return make_by_priority(item_options_of<PrioritizedOptions>(given));
  if (kind == "uniform") {
    auto uniform = item_options_of<UniformOptions>(given);
    read_option(given, "replacement", uniform.replacement);
    read_option(given, "drop_last", uniform.drop_last);
    read_option(given, "shuffle", uniform.shuffle);
    return make(uniform);
  }
  return make_by_priority(slices_of(given));
}

// Only a sampler on a subset has a digest, so the tuple is what tdstore.ray's samplers share.
std::pair<StateTuple, uint64_t> state_and_digest(Sampler& self) {
  const SamplerState state = call_engine([&] { return self.engine.state_dict(); });
  return {{state.seed, state.batches, state.beta, state.epoch, state.epoch_ids.start,
           state.epoch_ids.stop, state.epoch_rows_done, state.epoch_batches_done},
          state.epoch_digest};
}

}  // namespace

SliceOptions slices_of(const nb::dict& given) {
  SliceOptions slices{.by = static_cast<SliceBy>(nb::cast<int>(given["by"]))};
  read_option(given, "length", slices.length);
  read_option(given, "pad", slices.pad);
  read_option(given, "complete_only", slices.complete_only);
  read_option(given, "stride", slices.stride);
  read_option(given, "burn_in", slices.burn_in);
  return slices;
}

void bind_samplers(nb::module_& module) {
  module.attr("max_window_offsets") = format::kMaxNStep;
  nb::class_<Sampler>(module, "Sampler")
      .def("__init__",
           [](Sampler* self, Store& store, const std::string& kind, int64_t size,
              const nb::dict& options) {
             new (self) Sampler{make_sampler(store, nullptr, kind, size, options), store.output()};
           })
      .def("__init__",
           [](Sampler* self, Store& store, const std::string& kind, int64_t size,
              const nb::dict& options, const SubsetObject& subset) {
             new (self)
                 Sampler{make_sampler(store, &subset.engine, kind, size, options), store.output()};
           })
      .def(
          "sample",
          [](Sampler& self, std::optional<int64_t> size, nb::handle form,
             std::optional<double> timeout) {
            const RaggedAs ragged_as = to_ragged_as(form);
            core::Batch batch =
                call_engine([&] { return self.engine.sample(size, to_seconds(timeout)); });
            give_warnings_of(self.engine);
            return self.output.batch(std::move(batch), false, ragged_as);
          },
          kAny, kAny, kAny)
      .def("begin_epoch", [](Sampler& self) { call_engine([&] { self.engine.begin_epoch(); }); })
      .def("next",
           [](Sampler& self, nb::handle form) {
             const RaggedAs ragged_as = to_ragged_as(form);
             std::optional<core::Batch> batch = call_engine([&] { return self.engine.next(); });
             give_warnings_of(self.engine);
             return batch ? self.output.batch(std::move(*batch), false, ragged_as) : nb::none();
           })
      .def("batches_per_epoch",
           [](Sampler& self) {
             return call_engine([&] { return self.engine.batches_per_epoch(); });
           })
      .def("set_beta",
           [](Sampler& self, double beta) { call_engine([&] { self.engine.set_beta(beta); }); })
      .def("mass",
           [](Sampler& self) {
             const core::Mass mass = call_engine([&] { return self.engine.mass(); });
             return std::pair(mass.total, mass.smallest);
           })
      .def("state", [](Sampler& self) { return state_and_digest(self).first; })
      .def("state_and_digest", state_and_digest)
      .def(
          "set_state",
          [](Sampler& self, const StateTuple& given, uint64_t digest) {
            const auto& [seed, batches, beta, epoch, start, stop, rows_done, batches_done] = given;
            const SamplerState state{seed,          batches,   beta,         epoch,
                                     {start, stop}, rows_done, batches_done, digest};
            call_engine([&] { self.engine.load_state_dict(state); });
          },
          nb::arg(), nb::arg("digest") = 0);
}

}  // namespace tdstore::python
