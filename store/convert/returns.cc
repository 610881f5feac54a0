#include "store/convert/returns.h"

#include <algorithm>

#include "format/shape.h"
#include "store/convert/where.h"
#include "store/schema/numbers.h"

namespace tdstore::convert {

Returns::Returns(Source& source, const Episodes& episodes, const std::optional<Key>& named)
    : source_(source), episodes_(episodes) {
  const Keys keys =
      named ? Keys{*named} : Keys{{"next", "reward"}, "reward", {"next", "rewards"}, "rewards"};
  for (const Key& key : keys) {
    const auto leaf = std::ranges::find(source.leaves(), key, &Leaf::key);
    if (leaf == source.leaves().end() || leaf->form != Leaf::Form::dense || !leaf->by_row ||
        !core::is_real(leaf->dtype))
      continue;
    leaf_ = leaf - source.leaves().begin();
    is_late_ =
        source.store() != nullptr && std::ranges::count(source.store()->late_keys(), key) > 0;
    return;
  }
}

std::vector<std::optional<double>> Returns::of(std::span<const Episode> episodes) const {
  std::vector<std::optional<double>> sums(episodes.size());
  if (leaf_) sum_live(episodes, sums);
  return sums;
}

// Halving finds the few episodes that a writer has evicted.
void Returns::sum_live(std::span<const Episode> episodes,
                       std::span<std::optional<double>> sums) const {
  try {
    sum(episodes, sums);
  } catch (const EvictedError&) {
    const size_t half = episodes.size() / 2;
    if (half == 0) {
      sums[0].reset();
      return;
    }
    sum_live(episodes.first(half), sums.first(half));
    sum_live(episodes.subspan(half), sums.subspan(half));
  }
}

void Returns::sum(std::span<const Episode> episodes, std::span<std::optional<double>> sums) const {
  const Leaf& leaf = source_.leaves()[*leaf_];
  const int64_t environments = std::max<int64_t>(source_.environments(), 1);
  const int64_t width = format::byte_size(DType::uint8, leaf.item_shape());
  const int64_t share = width / environments;
  const int64_t chunk_rows = std::max<int64_t>((1 << 16) / (width + 1), 1);
  std::vector<int64_t> positions;
  std::vector<size_t> owners;  // the episode of each position
  std::vector<double> rewards;
  const auto add_rewards = [&] {
    const Items items = source_.read_leaf(*leaf_, positions);
    rewards.resize(items.count * width);
    core::to_doubles(leaf.dtype, items.data.get(), rewards);
    for (int64_t row = 0; row < items.count; ++row) {
      const int64_t environment = environments > 1 ? episodes[owners[row]].id % environments : 0;
      for (int64_t i = 0; i < share; ++i)
        *sums[owners[row]] += rewards[row * width + environment * share + i];
    }
    positions.clear();
    owners.clear();
  };
  for (size_t owner = 0; owner < episodes.size(); ++owner) {
    const RowList rows = episodes_.rows_of(episodes[owner], source_);
    sums[owner].reset();
    if (rows.count < episodes[owner].length) continue;
    if (is_late_ && filled_rows(source_, rows, {leaf.key}).count < rows.count) continue;
    sums[owner] = 0;
    for (int64_t i = 0; i < rows.count; ++i) {
      positions.push_back(rows[i]);
      owners.push_back(owner);
      if (std::ssize(positions) == chunk_rows) add_rewards();
    }
  }
  if (!positions.empty()) add_rewards();
}

}  // namespace tdstore::convert
