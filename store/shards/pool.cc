#include "store/shards/pool.h"

#include "format/encoded.h"

namespace tdstore::core {
namespace {

Pool try_to_draw(const Store& store, Sampler& sampler, int64_t count, uint64_t seed) {
  Pool pool{sampler.mass(), store.max_priority()};
  if (pool.mass.total == 0) return pool;
  pool.mass.total *= sampler.usable_share(seed);
  try {
    if (count > 0) pool.batch = sampler.sample_encoded(count, seed);
  } catch (const EmptyError&) {
    pool.mass.total = 0;
  }
  return pool;
}

}  // namespace

// Writers seldom change the smallest mass during a draw, so they are kept out only once they have.
Pool draw_pool(Store& store, Sampler& sampler, int64_t count, uint64_t seed) {
  Pool pool = try_to_draw(store, sampler, count, seed);
  const bool has_weights = pool.batch && pool.mass.smallest != Mass().smallest;
  if (!has_weights || sampler.mass().smallest == pool.mass.smallest) return pool;
  const Store::Lock lock = store.lock();
  return try_to_draw(store, sampler, count, seed);
}

Batch get_encoded(const Store& store, std::span<const int64_t> ids, const Keys& keys) {
  Batch batch = store.get(ids, keys, Decode::all_but_frames);
  Schema decoded = *store.get({}, keys).schema;
  for (size_t i = 0; i < decoded.size(); ++i) {
    if (const Entry& read = batch.schema->at(i); read.kind != decoded[i].kind)
      decoded[i].frames = format::Coding(read).pieces;
  }
  batch.schema = std::make_shared<Schema>(std::move(decoded));
  return batch;
}

Batch episode_encoded(const Store& store, int64_t id, const Keys& keys) {
  for (;;) {
    const std::vector<int64_t> ids = store.episode_ids(id);
    try {
      return get_encoded(store, ids, keys);
    } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): it has fewer rows now
    }
  }
}

}  // namespace tdstore::core
