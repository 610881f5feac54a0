#include "tools/cli/returns.h"

#include <algorithm>

#include "format/shape.h"
#include "store/convert/where.h"
#include "store/schema/numbers.h"

namespace tdstore::cli {

Returns::Returns(convert::Source& source, const convert::Episodes& episodes,
                 const Arguments& arguments)
    : source_(source), episodes_(episodes) {
  const bool is_named = !arguments.reward_key.empty();
  const Keys keys = is_named ? Keys{Key::parse(arguments.reward_key)}
                             : Keys{{"next", "reward"}, "reward", {"next", "rewards"}, "rewards"};
  for (const Key& key : keys) {
    const auto leaf = std::ranges::find(source.leaves(), key, &convert::Leaf::key);
    if (leaf == source.leaves().end() || leaf->form != convert::Leaf::Form::dense ||
        !leaf->by_row || !core::is_real(leaf->dtype))
      continue;
    leaf_ = leaf - source.leaves().begin();
    return;
  }
  if (!is_named || source.leaves().empty()) return;
  convert::Source::open(arguments.path, {keys});  // which suggests a key for one that is mistyped
  fail<ArgumentError>("{} does not have real numbers for each row", quote_key(keys[0]));
}

std::optional<double> Returns::of(const Episode& episode) const {
  if (!leaf_) return std::nullopt;
  const convert::Leaf& leaf = source_.leaves()[*leaf_];
  const int64_t environments = std::max<int64_t>(source_.environments(), 1);
  const int64_t width = format::byte_size(DType::uint8, leaf.item_shape());
  const int64_t share = width / environments;
  const int64_t chunk_rows = std::max<int64_t>((1 << 16) / (width + 1), 1);
  double sum = 0;
  try {
    const convert::RowList rows = episodes_.rows_of(episode, source_);
    if (convert::filled_rows(source_, rows, {leaf.key}).count < rows.count) return std::nullopt;
    std::vector<double> rewards;
    for (int64_t first = 0; first < rows.count; first += chunk_rows) {
      const convert::Items items = source_.read_leaf(*leaf_, rows.chunk(first, chunk_rows));
      rewards.resize(items.count * width);
      core::to_doubles(leaf.dtype, items.data.get(), rewards);
      for (int64_t row = 0; row < items.count; ++row) {
        for (int64_t i = 0; i < share; ++i)
          sum += rewards[row * width + episode.id % environments * share + i];
      }
    }
  } catch (const EvictedError&) {
    return std::nullopt;
  }
  return sum;
}

}  // namespace tdstore::cli
