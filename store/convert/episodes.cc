#include "store/convert/episodes.h"

#include <algorithm>
#include <cstring>

#include "format/shape.h"
#include "store/convert/episode_check.h"
#include "store/convert/reshape_tree.h"
#include "store/convert/usual_names.h"
#include "store/lifecycle/attach.h"
#include "store/lifecycle/foreign.h"
#include "store/memory/buffer_pool.h"
#include "store/schema/key_names.h"
#include "store/tree/tree_reader.h"

namespace tdstore::convert {
namespace {

// For each environment, a tree of just the keys that may mark episodes, oldest row first.
std::vector<Node> read_episode_marks(Source& source, const EpisodeKeys& given) {
  const int64_t count = std::max<int64_t>(source.environments(), 1);
  std::vector<std::vector<std::pair<Key, Node>>> marks(count);
  for (size_t i = 0; i < source.leaves().size(); ++i) {
    const Leaf& leaf = source.leaves()[i];
    if (!may_mark_episodes(leaf, given)) continue;
    const int64_t width = format::byte_size(leaf.dtype, leaf.item_shape()) / count;
    for (auto& nodes : marks) {
      nodes.emplace_back(leaf.key, Node{.kind = Node::Kind::tensor,
                                        .shape = {source.rows(), width / dtype_size(leaf.dtype)},
                                        .dtype = leaf.dtype,
                                        .data = core::allocate_bytes(source.rows() * width)});
    }
    source.scan_leaf(i, [&](size_t /*leaf*/, Positions rows, const Items& items) {
      for (int64_t at = 0; at < items.count * count && width > 0; ++at) {
        std::memcpy(marks[at % count].back().second.data.get() + rows[at / count] * width,
                    items.data.get() + at * width, width);
      }
    });
  }
  std::vector<Node> trees;
  for (auto& nodes : marks) {
    if (nodes.empty()) break;
    infer_rows(trees.emplace_back(core::nest(std::move(nodes))));
  }
  return trees;
}

core::Description with_labels(core::Description found, int64_t rows) {
  set_rows(found.root, rows);
  const Key key = core::default_episode_key();
  Node* node = &found.root;
  for (const std::string& name : key.names) {
    if (node->kind != Node::Kind::dict)
      refuse_key(key.names[0], "an export by episode", "that name is needed for the labels");
    const auto child = std::ranges::find(node->children, name, &Node::name);
    if (child != node->children.end()) {
      node = &*child;
    } else if (name == key.names.back()) {
      node->children.push_back(
          {.kind = Node::Kind::tensor, .name = name, .shape = node->shape, .dtype = DType::int64});
    } else {
      node = &node->children.emplace_back(Node{.name = name, .shape = node->shape});
    }
  }
  return found;
}

class EpisodeOrder final : public Source {
 public:
  EpisodeOrder(std::unique_ptr<Source> inner, std::vector<int64_t> positions,
               std::vector<int64_t> labels)
      : Source(with_labels(inner->description(), std::ssize(positions))),
        inner_(std::move(inner)),
        positions_(std::move(positions)),
        labels_(std::move(labels)) {
    if (leaves().size() > inner_->leaves().size())
      added_ =
          std::ranges::find(leaves(), core::default_episode_key(), &Leaf::key) - leaves().begin();
  }

  // Leaves that are not by row are only ever read alone.
  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    std::vector<size_t> inner;
    for (const size_t leaf : chosen) {
      if (leaf != added_) inner.push_back(leaf < added_ ? leaf : leaf - 1);
    }
    const bool by_row = chosen.empty() || leaves()[chosen[0]].by_row;
    std::vector<Items> items =
        inner_->read_leaves(inner, by_row ? look_up(positions_, positions) : positions);
    if (const auto label = std::ranges::find(chosen, added_); label != chosen.end())
      items.insert(items.begin() + (label - chosen.begin()), read_labels(positions));
    return items;
  }

  std::vector<double> priorities(Positions rows) override {
    return inner_->priorities(look_up(positions_, rows));
  }

  double max_priority() const override { return inner_->max_priority(); }

 private:
  static std::vector<int64_t> look_up(const std::vector<int64_t>& table, Positions rows) {
    std::vector<int64_t> found;
    for (const int64_t row : rows) found.push_back(table[row]);
    return found;
  }

  Items read_labels(Positions rows) const {
    const int64_t width = format::byte_size(DType::uint8, leaves()[added_].item_shape());
    const auto labels = std::make_shared<std::vector<int64_t>>();
    for (const int64_t row : rows) labels->insert(labels->end(), width, labels_[row]);
    return {std::ssize(rows),
            {labels, reinterpret_cast<std::byte*>(labels->data())},
            8 * std::ssize(*labels)};
  }

  std::unique_ptr<Source> inner_;
  std::vector<int64_t> positions_;
  std::vector<int64_t> labels_;
  size_t added_ = std::numeric_limits<size_t>::max();  // the leaf that `inner_` lacks
};

}  // namespace

bool may_mark_episodes(const Leaf& leaf, const EpisodeKeys& given) {
  const Key& key = leaf.key;
  return leaf.by_row && leaf.form == Leaf::Form::dense &&
         (std::ranges::count(core::kEndFlagNames, key.names.back()) > 0 ||
          key == core::default_episode_key() || key == given.episode_key ||
          (given.end_keys && std::ranges::count(*given.end_keys, key) > 0));
}

Episodes::Episodes(const Path& path, const EpisodeKeys& keys) : path_(os::resolve(path)) {
  if (core::is_store(path_)) {
    StoreOptions options;
    options.end_keys = keys.end_keys;
    options.episode_key = keys.episode_key;
    store_ = core::Store::open(path_, Mode::read, options);
    return;
  }
  const std::unique_ptr<Source> source = Source::open(path_, {.wants_rows = true});
  Keys named = keys.end_keys.value_or(Keys());
  if (keys.episode_key) named.push_back(*keys.episode_key);
  Node layout = source->layout();
  choose_keys(layout, named, {}, path_);  // which suggests a key for one that is mistyped
  hint_ = episode_hint(source->leaves());
  core::AttachOptions options;
  options.end_keys = keys.end_keys;
  options.episode_key = keys.episode_key;
  const int64_t rows = source->rows();
  for (Node& marks : read_episode_marks(*source, keys)) {
    core::Foreign foreign{.description = {"marks", std::move(marks), rows, rows},
                          .first_id = source->first_id()};
    environments_.push_back(core::attach_tree(path_, options, std::move(foreign)));
  }
}

bool Episodes::exist() const {
  if (store_) return store_->has_episodes();
  return !environments_.empty() && environments_[0]->episodes().exist();
}

void Episodes::require() const {
  if (exist() || (store_ && !store_->schema())) return;
  fail<SchemaError>(
      "{} has no episodes, because it has no \"done\", \"terminated\" or \"truncated\" key; {}{}",
      quote(path_.native()),
      store_ ? "create it with end_keys= or episode_key=, or write with add_episode()"
             : "name the keys that mark them with --end-keys or --episode-key",
      hint_);
}

std::vector<Episode> Episodes::list() const {
  require();
  if (store_) return store_->episodes();
  std::vector<Episode> all;
  const int64_t count = std::ssize(environments_);
  for (int64_t environment = 0; environment < count; ++environment) {
    for (const Episode& episode : environments_[environment]->episodes().list())
      all.emplace_back(episode).id = episode.id * count + environment;
  }
  if (count > 1) std::ranges::sort(all, {}, &Episode::id);
  return all;
}

void Episodes::for_each(const std::function<void(const Episode&)>& visit) const {
  for (const Episode& episode : list()) visit(episode);
}

RowList Episodes::rows_of(int64_t id, const Source& source) const {
  require();
  const int64_t count = std::ssize(environments_);
  std::vector<int64_t> rows = store_ ? store_->episode_ids(id)
                                     : environments_.at(id % count)->episodes().rows_of(id / count);
  for (int64_t& row : rows) row -= source.first_id();
  return RowList::of(std::move(rows));
}

RowList Episodes::rows_of(const Episode& episode, const Source& source) const {
  if (episode.last_id - episode.first_id >= episode.length) return rows_of(episode.id, source);
  return {episode.first_id - source.first_id(), episode.length};
}

EpisodeDigest digest_of(const Episodes& episodes, const Source& source, const RowList& rows) {
  EpisodeDigest digest;
  const int64_t stop = rows.start + rows.count;
  episodes.for_each([&](const Episode& episode) {
    int64_t first = episode.first_id - source.first_id();
    int64_t last = episode.last_id - source.first_id();
    if (last < rows.start || first >= stop) return;
    if (first >= rows.start && last < stop) return digest.add(first, last, episode.length);
    const RowList steps = episodes.rows_of(episode, source);
    int64_t length = 0;
    for (int64_t i = 0; i < steps.count; ++i) {
      if (steps[i] < rows.start || steps[i] >= stop) continue;
      if (length++ == 0) first = steps[i];
      last = steps[i];
    }
    if (length > 0) digest.add(first, last, length);
  });
  return digest;
}

std::unique_ptr<Source> by_episode(std::unique_ptr<Source> source, const Episodes& episodes,
                                   const RowList& rows, EpisodeDigest& digest) {
  if (source->environments() > 0)
    fail<ArgumentError>("each row holds several environments; import it, and export the store");
  std::vector<bool> is_chosen(source->rows());
  for (int64_t i = 0; i < rows.count; ++i) is_chosen[rows[i]] = true;
  std::vector<int64_t> positions;
  std::vector<int64_t> labels;
  episodes.for_each([&](const Episode& episode) {
    const int64_t first = std::ssize(positions);
    const RowList steps = episodes.rows_of(episode, *source);
    for (int64_t i = 0; i < steps.count; ++i) {
      if (steps[i] < 0 || steps[i] >= source->rows() || !is_chosen[steps[i]]) continue;
      positions.push_back(steps[i]);
      labels.push_back(episode.id);
    }
    if (const int64_t length = std::ssize(positions) - first; length > 0)
      digest.add(first, first + length - 1, length);
  });
  if (std::ssize(positions) != rows.count) fail<EvictedError>("rows were evicted meanwhile");
  return std::make_unique<EpisodeOrder>(std::move(source), std::move(positions), std::move(labels));
}

}  // namespace tdstore::convert
