// core::Subset. tdstore._subset checks the arguments, and gives the results their public form.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/subset_object.h"

namespace tdstore::python {
namespace {

using SideTuple = std::tuple<uint64_t, double, double>;

Key to_one_key(nb::handle names) { return to_keys(nb::make_tuple(names)).front(); }

Operand to_operand(nb::handle given) {
  if (nb::isinstance<nb::str>(given)) return std::string(name_of(given));
  if (nb::isinstance<nb::float_>(given)) return nb::cast<double>(given);
  if (int64_t number = 0; nb::try_cast(given, number)) return number;
  return nb::cast<uint64_t>(given);
}

std::vector<Condition> to_conditions(nb::handle given) {
  std::vector<Condition> conditions;
  for (const nb::handle condition : given) {
    std::vector<Operand> operands;
    for (const nb::handle operand : condition[2]) operands.push_back(to_operand(operand));
    conditions.emplace_back(to_one_key(condition[0]), std::string(name_of(condition[1])),
                            std::move(operands));
  }
  return conditions;
}

// From a tdstore._subset._Options.
SubsetOptions to_subset_options(nb::handle given) {
  SubsetOptions options{.where = to_conditions(given.attr("where")),
                        .newest = nb::cast<std::optional<int64_t>>(given.attr("newest"))};
  if (const nb::object last_step = given.attr("last_step"); !last_step.is_none())
    options.last_step = to_conditions(last_step);
  if (const nb::object episodes = given.attr("episodes"); !episodes.is_none())
    options.episodes = Ids(episodes, "episodes").values;
  if (const nb::object ids = given.attr("ids"); !ids.is_none())
    options.ids = Ids(ids, "ids").values;
  if (const auto side = nb::cast<std::optional<SideTuple>>(given.attr("side")))
    options.side = std::make_from_tuple<detail::SplitSide>(*side);
  return options;
}

SubsetObject make_subset(nb::handle store, nb::handle given_rule) {
  core::SubsetRule rule;
  for (const nb::handle options : given_rule) rule.push_back(to_subset_options(options));
  return {nb::borrow(store), nb::cast<Store&>(store).call([&](const Engine& engine) {
            return core::Subset(engine, std::move(rule));
          })};
}

nb::list split_subset(const SubsetObject& self, const std::vector<double>& fractions,
                      uint64_t seed) {
  nb::list sides;
  for (const core::Subset& side :
       self.call([&](const core::Subset& subset) { return subset.split(fractions, seed); })) {
    const detail::SplitSide share = side.rule().back().side.value_or(detail::SplitSide());
    sides.append(
        nb::make_tuple(SubsetObject{self.owner, side}, SideTuple(seed, share.start, share.stop)));
  }
  return sides;
}

nb::object subset_stats(const SubsetObject& self, nb::handle keys, std::vector<double> quantiles,
                        const nb::dict& channel_axis) {
  StatsOptions options{to_keys(keys), std::move(quantiles)};
  for (const auto& [names, axis] : channel_axis)
    options.channel_axis[to_one_key(names)] = nb::cast<int64_t>(axis);
  return self.store().output().batch(
      self.call([&](const core::Subset& subset) { return subset.stats(options); }), true);
}

// A method that takes the keys and `ragged_as` last.
template <class... Args, class Read>
auto subset_reader(Read read, bool as_row = false) {
  return [read, as_row](const SubsetObject& self, Args... args, nb::handle given, nb::handle form) {
    Keys keys = to_keys(given);
    const RaggedAs ragged_as = to_ragged_as(form);
    return self.store().output().batch(
        self.call([&](const core::Subset& subset) { return read(subset, args..., keys); }), as_row,
        ragged_as);
  };
}

void bind_subset_reads(nb::class_<SubsetObject>& type) {
  using IndexKey = std::optional<std::string>;
  using Bounds = std::tuple<std::optional<int64_t>, std::optional<int64_t>, int64_t>;
  type.def("sample",
           subset_reader<int64_t, IndexKey, std::optional<double>>(
               [](const core::Subset& subset, int64_t rows, const IndexKey& index_key,
                  std::optional<double> timeout, Keys& keys) {
                 return subset.sample(rows, {std::move(keys), index_key, to_seconds(timeout)});
               }),
           kAny, kAny, kAny, kAny, kAny);
  type.def(
      "row",
      subset_reader<int64_t>([](const core::Subset& subset, int64_t position,
                                const Keys& keys) { return subset.take({&position, 1}, keys); },
                             true),
      kAny, kAny, kAny);
  type.def(
      "slice",
      subset_reader<Bounds>([](const core::Subset& subset, const Bounds& bounds, const Keys& keys) {
        return subset.slice(std::make_from_tuple<Slice>(bounds), keys);
      }),
      kAny, kAny, kAny);
  type.def(
      "take",
      [](const SubsetObject& self, nb::handle given, nb::handle keys, nb::handle form) {
        const Ids positions(given, "positions");
        const auto take = [&](const core::Subset& subset, const Keys& chosen) {
          const auto batch_size_of_row = [&] {
            return core::row_batch_size(subset.store().schema());
          };
          return subset.take(
              core::one_id_per_row(positions.given(), "positions", batch_size_of_row), chosen);
        };
        return subset_reader<>(take)(self, keys, form);
      },
      kAny, kAny, kAny);
}

}  // namespace

void bind_subsets(nb::module_& module) {
  nb::class_<SubsetObject> type(module, "Subset");
  module.def("subset", make_subset);
  bind_subset_reads(type);
  type.def("size",
           [](const SubsetObject& self) { return self.call(std::mem_fn(&core::Subset::size)); });
  type.def("ids", [](const SubsetObject& self) {
    std::vector<int64_t> ids = self.call([](const core::Subset& subset) { return subset.ids(); });
    const Shape shape{std::ssize(ids)};
    return self.store().output().array(DType::int64, shape, std::move(ids));
  });
  type.def("row_if_passing", [](const SubsetObject& self, int64_t id) {
    core::Batch row =
        self.call([&](const core::Subset& subset) { return subset.get_passing({&id, 1}); });
    return row.rows == 0 ? nb::none() : self.store().output().batch(std::move(row), true);
  });
  type.def("episodes", [](const SubsetObject& self, nb::handle record_type) {
    return episode_records(self.call(std::mem_fn(&core::Subset::episodes)), record_type);
  });
  type.def("split", split_subset);
  type.def("stats", subset_stats, kAny, kAny, kAny);
}

}  // namespace tdstore::python
