#include "store/shards/round.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "format/text.h"
#include "store/memory/buffer_pool.h"

namespace tdstore::core {

Dealer::Dealer(std::string store_path, int32_t shards, JoinOptions join_options)
    : path(std::move(store_path)), options(std::move(join_options)) {
  if (options.slices && options.slices->length.size() > 1) {
    const std::vector<int64_t>& lengths = options.slices->length;
    for (const int64_t length : std::set(lengths.begin(), lengths.end()))
      groups.push_back({.length = length});
  } else {
    groups.emplace_back();
  }
  for (Group& group : groups) group.totals.resize(shards);
}

void Round::Split::pick(std::span<const double> totals) {
  std::vector<double> bounds(totals.size());
  std::partial_sum(totals.begin(), totals.end(), bounds.begin());
  picked.assign(totals.size(), {});
  picked_by.assign(totals.begin(), totals.end());
  const double total = bounds.back();
  if (total == 0) return;
  for (double& bound : bounds) bound /= total;
  for (size_t i = 0; i < places.size(); ++i) {
    // The first bound above the fraction. A search that branches would mispredict at every level.
    size_t shard = 0;
    for (size_t left = bounds.size(); left > 1; left -= left / 2)
      shard += static_cast<size_t>(bounds[shard + left / 2 - 1] <= fractions[i]) * (left / 2);
    picked[shard].push_back(places[i]);
  }
}

Round::Round(std::shared_ptr<Dealer> dealer, Draws draws, int64_t batches, int64_t batch_size)
    : dealer_(std::move(dealer)) {
  const std::vector<Dealer::Group>& groups = dealer_->groups;
  if (const auto& slices = dealer_->options.slices;
      groups.front().length && std::ssize(slices->length) != batch_size)
    fail<ArgumentError>("length has {} values for {} slices", slices->length.size(), batch_size);
  check_fits_memory(static_cast<double>(batches) * static_cast<double>(batch_size),
                    64 + groups.front().item_bytes);
  for (size_t number = 0; number < groups.size(); ++number) {
    const Dealer::Group& group = groups[number];
    Split& split = splits_.emplace_back();
    for (int64_t place = 0; place < batches * batch_size; ++place) {
      if (group.length && group.length != dealer_->options.slices->length[place % batch_size])
        continue;
      split.places.push_back(place);
      split.fractions.push_back(draws.fraction());
    }
    split.pick(group.totals);
    split.pools.resize(group.totals.size());
    for (int32_t shard = 0; shard < std::ssize(group.totals); ++shard) {
      const int64_t count = std::ssize(split.picked[shard]);
      const int64_t spare = group.is_changing && group.totals[shard] > 0 ? count / 32 + 2 : 0;
      split.seeds.push_back(draws.next());
      request(number, shard, std::min(count + spare, std::ssize(split.places)));
    }
  }
}

void Round::request(size_t group, int32_t shard, int64_t count) {
  requests_.try_emplace(shard, dealer_->groups.size()).first->second[group] = {
      count, splits_[group].seeds[shard], count * dealer_->groups[group].item_bytes};
}

void Round::receive(std::map<int32_t, std::vector<Pool>> answers) {
  for (const auto& [shard, requests] : std::exchange(requests_, {})) {
    std::vector<Pool>& pools = answers[shard];
    pools.resize(splits_.size());
    for (size_t group = 0; group < splits_.size(); ++group)
      receive(group, shard, std::move(pools[group]), requests[group].count);
  }
  bool has_some = true;
  for (size_t group = 0; group < splits_.size(); ++group) has_some &= pick_again(group);
  has_masses_ = has_some;
  if (has_some) return;
  if (std::exchange(was_empty_, true)) {
    fail<EmptyError>(
        "no shard of {} has a row or slice for this sampler; write more first, or wait() for it",
        quote(dealer_->path));
  }
  // The answers were of different times, so a shard that had nothing may have rows by now.
  requests_.clear();
  for (int32_t shard = 0; shard < std::ssize(splits_.front().pools); ++shard) request(0, shard, 0);
}

void Round::receive(size_t group, int32_t shard, Pool pool, int64_t asked) {
  if (has_masses_ && asked == 0) return;
  Pool& known = splits_[group].pools[shard];
  // Keeping the total keeps the split, unless the shard has nothing left to give.
  if (has_masses_) pool.mass.total = pool.batch ? known.mass.total : 0;
  if (pool.batch) dealer_->groups[group].item_bytes = bytes_of(*pool.batch) / pool.batch->rows;
  known = std::move(pool);
}

// Returns whether any shard has something to draw.
bool Round::pick_again(size_t group) {
  Split& split = splits_[group];
  Dealer::Group& known = dealer_->groups[group];
  std::vector<double> totals(split.pools.size());
  std::ranges::transform(split.pools, totals.begin(), [](auto& pool) { return pool.mass.total; });
  if (!has_masses_)
    known.is_changing = totals != known.totals && std::ranges::max(known.totals) > 0;
  known.totals = totals;
  if (totals != split.picked_by) split.pick(totals);
  for (int32_t shard = 0; shard < std::ssize(totals); ++shard) {
    const std::optional<Batch>& batch = split.pools[shard].batch;
    if (const int64_t count = std::ssize(split.picked[shard]); count > (batch ? batch->rows : 0))
      request(group, shard, count);
  }
  return std::ranges::max(totals) > 0;
}

Joined Round::join() const {
  double smallest = Mass().smallest;
  for (const Split& split : splits_) {
    for (const Pool& pool : split.pools) smallest = std::min(smallest, pool.mass.smallest);
  }
  std::vector<Share> shares;
  for (const Split& split : splits_) {
    for (int64_t shard = 0; shard < std::ssize(split.pools); ++shard) {
      const auto& [mass, max_priority, batch] = split.pools[shard];
      if (!batch) continue;
      shares.push_back({*batch, split.picked[shard], shard << kShardIdBits,
                        mass.smallest > smallest ? smallest / mass.smallest : 1});
    }
  }
  return {std::move(shares), dealer_->options};
}

double Round::max_priority_to_spread() const {
  std::set<double> found;
  for (const Pool& pool : splits_.front().pools) found.insert(pool.max_priority);
  found.erase(0);
  return found.size() > 1 ? *found.rbegin() : 0;
}

}  // namespace tdstore::core
