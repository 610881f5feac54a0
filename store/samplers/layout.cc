#include "store/samplers/layout.h"

#include <boost/container/static_vector.hpp>

#include "format/shape.h"

namespace tdstore::core {

Layout::Layout(Table& table, const SamplerOptions& options, Wanted wanted) {
  boost::container::static_vector<AddedKey, 5> added;
  boost::container::static_vector<int32_t*, 5> positions;
  const auto add = [&](bool applies, const std::optional<std::string>& name, DType dtype,
                       std::string_view option, int32_t& position) {
    if (!applies || !name) return;
    added.push_back({*name, dtype, option});
    positions.push_back(&position);
  };
  add(true, options.index_key, DType::int64, "index_key", index);
  add(wanted.weight, options.weight_key, DType::float32, "weight_key", weight);
  add(wanted.mask, options.mask_key, DType::boolean, "mask_key", mask);
  add(wanted.n_step, options.gamma_key, DType::float32, "gamma_key", gamma);
  add(wanted.n_step, options.steps_key, DType::int64, "steps_key", steps);
  selection = table.select(options.keys, {added.data(), added.size()});
  auto next = static_cast<int32_t>(selection->schema->size() - added.size());
  for (int32_t* position : positions) *position = next++;
  repeats = format::byte_size(DType::uint8, selection->schema->front().shape);
}

}  // namespace tdstore::core
