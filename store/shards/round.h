// Splitting draws over shards, so that they fall as those of one store with all the rows.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "store/samplers/draws.h"
#include "store/shards/joined.h"
#include "store/shards/pool.h"

namespace tdstore::core {

// An id is the shard's number, followed by this many bits of the row's id in that shard.
inline constexpr int kShardIdBits = 52;

// What a sampler over shards keeps from one round to the next.
struct Dealer {
  // The positions in a batch that share one distribution: all, unless slices differ in length.
  struct Group {
    std::optional<int64_t> length{};  // if they do differ
    std::vector<double> totals{};     // each shard's mass, as last seen
    bool is_changing = false;
    int64_t item_bytes = 0;  // as last seen
  };

  Dealer(std::string store_path, int32_t shards, JoinOptions join_options);

  std::string path;
  JoinOptions options;
  std::vector<Group> groups;  // shortest first
};

// Some batches, which usually take one call to each shard:
//  1. Give each item a random fraction. With the shards' masses, the fractions pick its shard.
//  2. Ask every shard for a pool of the items that its last known mass would get it, and a few more
//     if masses are changing. Each answers with its pool and its present mass.
//  3. Pick the shards again, from the same fractions and the present masses. Ask again where a pool
//     is too small.
//  4. Join the pools, and rescale their importance weights to the smallest mass of all shards.
// Neither a round nor its dealer is thread-safe.
class Round {
 public:
  struct Request {
    int64_t count = 0;
    uint64_t seed = 0;
    int64_t bytes = 0;  // a guess at the size of the pool
  };

  Round(std::shared_ptr<Dealer> dealer, Draws draws, int64_t batches, int64_t batch_size);

  // By shard, one for each group. The round is complete when there is none.
  const std::map<int32_t, std::vector<Request>>& requests() const { return requests_; }
  // Takes the answers to those. A shard that gave none is lost. Throws EmptyError if no shard has
  // anything to draw.
  void receive(std::map<int32_t, std::vector<Pool>> answers);

  Joined join() const;
  // The largest priority of all shards if some of them have a smaller one, or else 0.
  double max_priority_to_spread() const;

 private:
  struct Split {
    std::vector<int64_t> places;
    std::vector<double> fractions;
    std::vector<uint64_t> seeds;
    std::vector<Pool> pools;
    std::vector<std::vector<int64_t>> picked;  // each shard's places
    std::vector<double> picked_by;             // the totals that gave those

    void pick(std::span<const double> totals);
  };

  void request(size_t group, int32_t shard, int64_t count);
  void receive(size_t group, int32_t shard, Pool pool, int64_t asked);
  bool pick_again(size_t group);

  std::shared_ptr<Dealer> dealer_;
  std::vector<Split> splits_;  // for each group
  std::map<int32_t, std::vector<Request>> requests_;
  bool has_masses_ = false;
  bool was_empty_ = false;
};

}  // namespace tdstore::core
