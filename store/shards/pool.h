// What one shard reads for a learner on another node. Frames stay encoded, as
// store/samplers/encoded_frames.h describes.
#pragma once

#include <optional>

#include "tdstore/core/sampler.h"

namespace tdstore::core {

struct Pool {
  Mass mass{};
  double max_priority = 0;  // of the shard; 0 stands for a shard that is lost
  // Independent draws, so any number of the first will do. None if the mass is 0.
  std::optional<Batch> batch{};
};

// `sampler` draws from `store`, with replacement. Any importance weights in the batch were made
// from the pool's smallest mass.
Pool draw_pool(Store& store, Sampler& sampler, int64_t count, uint64_t seed);

Batch get_encoded(const Store& store, std::span<const int64_t> ids, const Keys& keys);
Batch episode_encoded(const Store& store, int64_t id, const Keys& keys);

}  // namespace tdstore::core
