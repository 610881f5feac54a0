#include "store/samplers/epoch_order.h"

#include <algorithm>
#include <bit>

#include "store/samplers/draws.h"

namespace tdstore::core {

EpochOrder::EpochOrder(const SamplerState& state, IdRange ids, const SamplerOptions& options,
                       bool shuffle)
    : rank_(options.rank),
      world_size_(options.world_size),
      shuffle_(shuffle),
      deal_key_(Draws(state.seed, state.epoch).next()) {
  Draws keys(deal_key_, rank_);
  for (uint64_t& key : round_keys_) key = keys.next();
  blocks_ = blocks_of(ids, rank_);
  smallest_share = largest_share = size();
  for (int64_t rank = 0; rank < world_size_; ++rank) {
    const int64_t share = blocks_of(ids, rank).size();
    smallest_share = std::min(smallest_share, share);
    largest_share = std::max(largest_share, share);
  }
}

int64_t EpochOrder::id_in(int64_t block, int64_t rank) const {
  if (world_size_ == 1) return block;
  const int64_t first_rank = shuffle_ ? Draws(deal_key_, ~block).below(world_size_) : 0;
  return block * world_size_ + (first_rank + rank) % world_size_;
}

IdRange EpochOrder::blocks_of(IdRange ids, int64_t rank) const {
  const auto first_from = [&](int64_t id) {
    const int64_t block = id / world_size_;
    return id_in(block, rank) < id ? block + 1 : block;
  };
  return {first_from(ids.start), first_from(ids.stop)};
}

// A Feistel network permutes the numbers of some bits. Repeating it until the result is in range
// permutes the range. Too few bits would mix badly.
int64_t EpochOrder::id_at(int64_t position) const {
  constexpr int kLeastBits = 8;
  auto index = static_cast<uint64_t>(position);
  if (shuffle_) {
    const int bits = std::max<int>(std::bit_width<uint64_t>(size() - 1), kLeastBits);
    const int low_bits = bits / 2;
    const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
    const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
    do {
      uint64_t low = index & low_mask;
      uint64_t high = index >> low_bits;
      for (size_t round = 0; round < round_keys_.size(); round += 2) {
        low = (low + format::mix_bits(high + round_keys_[round])) & low_mask;
        high = (high + format::mix_bits(low + round_keys_[round + 1])) & high_mask;
      }
      index = high << low_bits | low;
    } while (index >= static_cast<uint64_t>(size()));
  }
  return id_in(blocks_.start + static_cast<int64_t>(index), rank_);
}

}  // namespace tdstore::core
