#include "tdstore/samplers.h"

#include "store/torch/convert.h"

namespace tdstore {

TensorDict Sampler::sample(std::optional<int64_t> batch_size) {
  return from_batch(engine_.sample(batch_size));
}

Sampler::Iterator Sampler::begin() {
  engine_.begin_epoch();
  return Iterator(engine_);
}

Sampler::Iterator& Sampler::Iterator::operator++() {
  batch_.reset();
  if (const std::optional<core::Batch> next = engine_->next()) batch_.emplace(from_batch(*next));
  return *this;
}

}  // namespace tdstore
