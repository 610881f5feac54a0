#include "tdstore/subset.h"

#include "store/torch/convert.h"
#include "store/torch/ids.h"

namespace tdstore {

Subset::Subset(core::Subset engine)
    : engine_(std::move(engine)), store_(std::make_shared<Store>(Store(engine_.share_store()))) {}

TensorDict Subset::to_tensordict(const core::Batch& batch, bool as_row) const {
  store_->give_warnings();
  return from_batch(batch, as_row);
}

at::Tensor Subset::ids() const { return tensor_of(engine_.ids()); }

TensorDict Subset::sample(int64_t batch_size, const SampleOptions& options) const {
  return to_tensordict(engine_.sample(batch_size, options));
}

TensorDict Subset::operator[](int64_t position) const {
  return to_tensordict(engine_.take({&position, 1}), true);
}

TensorDict Subset::operator[](const Slice& positions) const {
  return to_tensordict(engine_.slice(positions));
}

TensorDict Subset::take(const at::Tensor& positions, const Keys& keys) const {
  return to_tensordict(
      engine_.take(Ids(positions, "positions").one_per_row(engine_.store()), keys));
}

Subset Subset::subset(const SubsetOptions& options) const {
  return Subset(engine_.subset(options));
}

std::vector<Subset> Subset::split(const std::vector<double>& fractions, uint64_t seed) const {
  std::vector<Subset> sides;
  for (core::Subset& side : engine_.split(fractions, seed))
    sides.push_back(Subset(std::move(side)));
  return sides;
}

TensorDict Subset::stats(const StatsOptions& options) const {
  return to_tensordict(engine_.stats(options), true);
}

Subset Store::subset(const SubsetOptions& options) const {
  return Subset(core::Subset(engine_, {options}));
}

std::vector<Subset> Store::split(const std::vector<double>& fractions, uint64_t seed) const {
  return Subset(core::Subset(engine_)).split(fractions, seed);
}

TensorDict Store::stats(const StatsOptions& options) const {
  return Subset(core::Subset(engine_)).stats(options);
}

}  // namespace tdstore
