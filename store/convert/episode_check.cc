#include "store/convert/episode_check.h"

#include <map>

#include "format/checksum.h"
#include "store/convert/episodes.h"
#include "store/convert/formats.h"
#include "store/convert/usual_names.h"

namespace tdstore::convert {

void EpisodeDigest::add(int64_t first, int64_t last, int64_t length) {
  const std::array<int64_t, 3> facts{first, last, length};
  ++count_;
  sum_ += format::checksum(facts.data(), sizeof(facts));
  is_interleaved_ |= last - first >= length;
}

// The engine's rule needs a table, so this makes one, without data, of the keys that may be marks.
MarkedEpisodes::MarkedEpisodes(const std::vector<Leaf>& leaves, Format format) {
  const bool is_loose =
      format != Format::memmap && format != Format::tdz && format != Format::torchrl;
  EpisodeKeys keys{.end_keys = is_loose ? usual_end_keys(leaves) : std::nullopt};
  const size_t start = is_loose ? usual_start_flag(leaves).value_or(leaves.size()) : leaves.size();
  if (const auto label = usual_label(leaves, name_of(format)); label && start == leaves.size())
    keys.episode_key = leaves[*label].key;
  core::Schema schema{{.is_group = true}};
  std::map<Key, int32_t> groups;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = leaves[i];
    if (i != start && !may_mark_episodes(leaf, keys)) continue;
    int32_t parent = 0;
    Key prefix;
    for (const std::string& name : std::span(leaf.key.names).first(leaf.key.names.size() - 1)) {
      prefix.names.push_back(name);
      const auto [group, is_new] = groups.emplace(prefix, schema.size());
      if (is_new) schema.push_back({name, parent, true});
      parent = group->second;
    }
    const std::span<const int64_t> shape = leaf.item_shape();
    schema.push_back(
        {leaf.key.names.back(), parent, false, leaf.dtype, {shape.begin(), shape.end()}});
    leaves_.push_back(i);
  }
  const std::vector<Bytes> no_data(schema.size());
  const core::WholeTable& table =
      table_.emplace(core::ColumnHome(), std::move(schema), no_data).whole();
  rule_.emplace(table,
                format::Manifest{.end_keys = keys.end_keys, .episode_key = keys.episode_key});
  if (start < leaves.size())
    start_flag_.emplace(table, std::ranges::find(leaves_, start) - leaves_.begin());
}

void MarkedEpisodes::add(Positions rows, const std::vector<Items>& items) {
  std::vector<const std::byte*> columns;
  columns.reserve(leaves_.size());
  for (const size_t leaf : leaves_) columns.push_back(items[leaf].data.get());
  const auto label_of = [&](int64_t row) {
    return rule_->label_leaf ? rule_->label_of(columns[*rule_->label_leaf], row) : 0;
  };
  const auto starts_at = [&](int64_t row) {
    return start_flag_ && start_flag_->is_set(columns[start_flag_->leaf], row);
  };
  const int64_t count = std::ssize(rows);
  for (int64_t row = 0; row < count;) {
    const uint64_t label = label_of(row);
    if (starts_at(row)) close(label);
    int64_t stop = has_labels() || start_flag_ ? row + 1 : count;
    while (stop < count && label_of(stop) == label && !starts_at(stop)) ++stop;
    while (row < stop) {
      const int64_t end = rule_->first_end(columns, row, stop);
      const int64_t last = std::min(end, stop - 1);
      Open& episode = open_.try_emplace(label, Open{rows[row]}).first->second;
      episode.last = rows[last];
      episode.length += last + 1 - row;
      if (end < stop) close(label);
      row = last + 1;
    }
  }
}

void MarkedEpisodes::close(uint64_t label) {
  if (const auto entry = open_.extract(label))
    digest_.add(entry.mapped().first, entry.mapped().last, entry.mapped().length);
}

EpisodeDigest MarkedEpisodes::finish() {
  while (!open_.empty()) close(open_.begin()->first);
  return digest_;
}

}  // namespace tdstore::convert
