// The order in which one rank takes its share of an epoch, computed rather than stored.
#pragma once

#include <array>
#include <span>

#include "tdstore/sampling.h"

namespace tdstore::core {

// Each block of `world_size` consecutive ids is dealt one to a rank, starting from a random rank.
// That depends on the id alone, so ranks are disjoint even if they saw different rows at the start.
class EpochOrder {
 public:
  // For a subset, `ids` are the positions of its rows.
  EpochOrder(const SamplerState& state, IdRange ids, const SamplerOptions& options, bool shuffle);

  int64_t size() const { return blocks_.size(); }
  // The ids at consecutive positions, which must be below size().
  void ids_from(int64_t position, std::span<int64_t> ids) const;

  // Among all ranks, which differ by at most two.
  int64_t smallest_share = 0;
  int64_t largest_share = 0;

 private:
  template <size_t kCount>
  void permute(std::array<uint64_t, kCount>& indices) const;
  int64_t id_in(int64_t block, int64_t rank) const;
  IdRange blocks_of(IdRange ids, int64_t rank) const;

  int64_t rank_;
  int64_t world_size_;
  bool shuffle_;
  uint64_t deal_key_;
  std::array<uint64_t, 6> round_keys_{};
  IdRange blocks_;
};

}  // namespace tdstore::core
