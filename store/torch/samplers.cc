#include "tdstore/samplers.h"

#include "store/torch/convert.h"

namespace tdstore {

namespace {

TensorDict batch_after_warnings(const core::Sampler& sampler, const core::Batch& batch) {
  pass_on(sampler.take_warnings());
  return from_batch(batch);
}

}  // namespace

TensorDict Sampler::sample(std::optional<int64_t> batch_size) {
  return batch_after_warnings(engine_, engine_.sample(batch_size));
}

TensorDict Sampler::sample(std::optional<int64_t> batch_size, std::optional<Seconds> timeout) {
  return batch_after_warnings(engine_, engine_.sample(batch_size, timeout));
}

Sampler::Iterator Sampler::begin() {
  engine_.begin_epoch();
  return Iterator(engine_);
}

Sampler::Iterator& Sampler::Iterator::operator++() {
  batch_.reset();
  if (const std::optional<core::Batch> next = engine_->next())
    batch_.emplace(batch_after_warnings(*engine_, *next));
  return *this;
}

}  // namespace tdstore
