#include "store/samplers/epoch_order.h"

#include <algorithm>
#include <bit>
#include <numeric>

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

// A Feistel network permutes the numbers of some bits. Too few bits would mix badly. Each round
// waits for the one before, so several numbers go through it side by side.
template <size_t kCount>
void EpochOrder::permute(std::array<uint64_t, kCount>& indices) const {
  constexpr int kLeastBits = 8;
  const int bits = std::max<int>(std::bit_width<uint64_t>(size() - 1), kLeastBits);
  const int low_bits = bits / 2;
  const uint64_t low_mask = (uint64_t{1} << low_bits) - 1;
  const uint64_t high_mask = (uint64_t{1} << (bits - low_bits)) - 1;
  std::array<uint64_t, kCount> low = indices;
  std::array<uint64_t, kCount> high = indices;
  for (uint64_t& part : low) part &= low_mask;
  for (uint64_t& part : high) part >>= low_bits;
  for (size_t round = 0; round < round_keys_.size(); round += 2) {
    for (size_t i = 0; i < kCount; ++i)
      low[i] = (low[i] + format::mix_bits(high[i] + round_keys_[round])) & low_mask;
    for (size_t i = 0; i < kCount; ++i)
      high[i] = (high[i] + format::mix_bits(low[i] + round_keys_[round + 1])) & high_mask;
  }
  for (size_t i = 0; i < kCount; ++i) indices[i] = high[i] << low_bits | low[i];
}

// Repeating the permutation until the result is in range permutes the range.
void EpochOrder::ids_from(int64_t position, std::span<int64_t> ids) const {
  std::array<uint64_t, 4> indices{};
  for (size_t done = 0; done < ids.size(); done += indices.size()) {
    std::iota(indices.begin(), indices.end(), position + done);
    if (shuffle_) permute(indices);
    for (size_t i = 0; i < std::min(indices.size(), ids.size() - done); ++i) {
      std::array index{indices[i]};
      while (shuffle_ && index[0] >= static_cast<uint64_t>(size())) permute(index);
      ids[done + i] = id_in(blocks_.start + static_cast<int64_t>(index[0]), rank_);
    }
  }
}

}  // namespace tdstore::core
