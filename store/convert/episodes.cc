#include "store/convert/episodes.h"

#include <algorithm>
#include <cstring>

#include "format/limits.h"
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

bool is_label(const Key& key, const EpisodeKeys& given) {
  return key == core::default_episode_key() || key == given.episode_key;
}

// The first end flag that is set before the last step of an episode.
std::optional<Key> flag_within_episodes(Source& source, const EpisodeKeys& keys,
                                        const std::vector<int64_t>& starts) {
  const std::vector<Leaf>& leaves = source.leaves();
  const auto is_flag = [&](size_t leaf) {
    return may_mark_episodes(leaves[leaf], keys) && !is_label(leaves[leaf].key, keys);
  };
  std::vector<size_t> flags;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (is_flag(i)) flags.push_back(i);
  }
  std::optional<Key> found;
  const auto look = [&](Positions rows, const std::vector<Items>& items) {
    for (const size_t flag : flags) {
      const int64_t width = items[flag].bytes / std::ssize(rows);
      for (int64_t at = 0; !found && at < items[flag].bytes; ++at) {
        if (items[flag].data.get()[at] == std::byte{0}) continue;
        const int64_t next = rows[at / width] + 1;
        if (next < source.rows() && !std::ranges::binary_search(starts, next))
          found = leaves[flag].key;
      }
    }
  };
  if (!flags.empty()) source.scan_some(is_flag, {.count = source.rows()}, look, {});
  return found;
}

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

// Adds one more end flag to the marks of a file of loose arrays, for the row before each start.
void mark_ends_before(const std::vector<int64_t>& starts, int64_t rows, std::vector<Node>& trees,
                      EpisodeKeys& keys) {
  if (starts.empty() || rows == 0) return;
  if (trees.empty()) trees.push_back({.shape = {rows}});
  if (!keys.end_keys) {
    Keys& ends = keys.end_keys.emplace();
    core::for_each_entry(trees[0], [&](const Key& key, const Node& node) {
      if (node.kind == Node::Kind::tensor && !is_label(key, keys)) ends.push_back(key);
    });
  }
  const Node& flag = trees[0].children.emplace_back(Node{.kind = Node::Kind::tensor,
                                                         .name = "before a start",
                                                         .shape = {rows, 1},
                                                         .dtype = DType::boolean,
                                                         .data = core::allocate_bytes(rows)});
  std::memset(flag.data.get(), 0, rows);
  for (const int64_t start : starts) flag.data.get()[(start + rows - 1) % rows] = std::byte{1};
  keys.end_keys->emplace_back(flag.name);
}

// Which arrays of a loose file are open decides how many rows it has. With only its observations,
// it has one more than it has steps.
void require_steps(const Path& path, const Source& source,
                   const std::vector<std::shared_ptr<core::Session>>& environments) {
  if (!source.has_loose_arrays() || environments.empty()) return;
  const auto window = environments[0]->window();
  const int64_t steps = window.head - window.tail;
  if (source.rows() == steps || source.rows() == steps + 1) return;
  fail<SchemaError>(
      "the chosen keys of {} have {} rows, but its episodes have {} steps; choose keys that have "
      "an item for each step",
      quote(path.native()), source.rows(), steps);
}

RowList positions_of(std::vector<int64_t> ids, const Source& source) {
  for (int64_t& id : ids) id -= source.first_id();
  return RowList::of(std::move(ids));
}

}  // namespace

bool may_mark_episodes(const Leaf& leaf, const EpisodeKeys& given) {
  const Key& key = leaf.key;
  return leaf.by_row && leaf.form == Leaf::Form::dense &&
         (std::ranges::count(core::kEndFlagNames, key.names.back()) > 0 || is_label(key, given) ||
          (given.end_keys && std::ranges::count(*given.end_keys, key) > 0));
}

EpisodeMarks::EpisodeMarks(Source& source, EpisodeKeys given) : keys(std::move(given)) {
  EpisodeList listed = source.listed_episodes();
  starts = std::move(listed.starts);
  if (!source.has_loose_arrays() || keys.end_keys || keys.episode_key) return;
  keys.end_keys = usual_end_keys(source.leaves());
  if (starts.empty()) {
    starts = usual_starts(source);
    const std::optional<size_t> label = usual_label(source.leaves(), source.description().kind);
    if (label && starts.empty()) {
      starts = starts_of_labels(source, *label);
      if (starts.empty()) keys.episode_key = source.leaves()[*label].key;
    }
    return;
  }
  // A flag may mean something else there. robomimic sets "dones" in every step after a success.
  const std::optional<Key> flag = flag_within_episodes(source, keys, starts);
  ignores_flags = flag.has_value();
  if (flag) keys.end_keys.emplace();
  if (flag && listed.are_files) {
    warning = fmt::format(
        "each file is one episode, although {} is set before the end of one; to end episodes "
        "there too, name it with end_keys= (--end-keys)",
        quote_key(*flag));
  }
}

Episodes::Episodes(const DataSource& data, const EpisodeKeys& keys)
    : path_(os::resolve(data.path())), handle_(data.engine()) {
  if (!handle_ && core::is_store(path_)) {
    handle_.emplace(core::Store::open(
        path_, Mode::read, {.end_keys = keys.end_keys, .episode_key = keys.episode_key}));
  }
  if (handle_) {
    store_ = &handle_->store();
    return;
  }
  const std::unique_ptr<Source> source = Source::open(path_, {.wants_rows = true});
  Keys named = keys.end_keys.value_or(Keys());
  if (keys.episode_key) named.push_back(*keys.episode_key);
  Node layout = source->layout();
  choose_keys(layout, named, {}, path_);  // which suggests a key for one that is mistyped
  find_in(*source, EpisodeMarks(*source, keys));
}

Episodes::Episodes(Path path, Source& source, EpisodeMarks marks) : path_(std::move(path)) {
  find_in(source, std::move(marks));
}

void Episodes::find_in(Source& source, EpisodeMarks marks) {
  EpisodeKeys& keys = marks.keys;
  hint_ = episode_hint(source.leaves());
  const int64_t rows = source.rows();
  std::vector<Node> trees = read_episode_marks(source, keys);
  mark_ends_before(marks.starts, rows, trees, keys);
  core::AttachOptions options;
  options.end_keys = keys.end_keys;
  options.episode_key = keys.episode_key;
  for (Node& tree : trees) {
    core::Foreign foreign{.description = {"marks", std::move(tree), rows, rows},
                          .first_id = source.first_id()};
    environments_.push_back(core::attach_tree(path_, options, std::move(foreign)));
  }
}

bool Episodes::exist() const {
  if (store_ != nullptr) return store_->has_episodes();
  return !environments_.empty() && environments_[0]->episodes().exist();
}

void Episodes::require() const {
  if (exist() || (store_ != nullptr && !store_->schema())) return;
  fail<SchemaError>(
      "{} has no episodes, because it has no \"done\", \"terminated\" or \"truncated\" key; {}{}",
      quote(path_.native()),
      store_ != nullptr ? "create it with end_keys= or episode_key=, or write with add_episode()"
                        : "name the keys that mark them with --end-keys or --episode-key",
      hint_);
}

EpisodeRange Episodes::all(bool reverse) const {
  require();
  if (store_ != nullptr) return store_->iter_episodes(reverse);
  if (environments_.size() == 1) {
    return EpisodeRange([this, reverse, left = IdRange{0, format::kMaxRows}]() mutable {
      return environments_[0]->episodes().take_page(left, reverse);
    });
  }
  std::vector<Episode> all;
  const int64_t count = std::ssize(environments_);
  for (int64_t environment = 0; environment < count; ++environment) {
    for (const Episode& episode : environments_[environment]->episodes().list())
      all.emplace_back(episode).id = episode.id * count + environment;
  }
  std::ranges::sort(all, {},
                    [&](const Episode& episode) { return reverse ? -episode.id : episode.id; });
  return EpisodeRange([left = std::move(all)]() mutable { return std::exchange(left, {}); });
}

RowList Episodes::rows_of(int64_t id, const Source& source) const {
  require();
  require_steps(path_, source, environments_);
  if (store_ != nullptr && id < format::kMaxRows) {
    IdRange only{id, id + 1};
    const std::vector<Episode> found = store_->take_episodes(only, false);
    if (!found.empty()) return rows_of(found[0], source);
  }
  const int64_t count = std::ssize(environments_);
  return positions_of(store_ != nullptr
                          ? store_->episode_ids(id)
                          : environments_.at(id % count)->episodes().rows_of(id / count),
                      source);
}

RowList Episodes::rows_of(const Episode& episode, const Source& source) const {
  require_steps(path_, source, environments_);
  if (episode.last_id - episode.first_id < episode.length)
    return {episode.first_id - source.first_id(), episode.length};
  return positions_of(
      store_ != nullptr
          ? store_->episode_ids(episode)
          : environments_[episode.id % environments_.size()]->episodes().rows_of(episode),
      source);
}

EpisodeDigest digest_of(const Episodes& episodes, const Source& source, const RowList& rows) {
  EpisodeDigest digest;
  const int64_t stop = rows.start + rows.count;
  for (const Episode& episode : episodes.all()) {
    int64_t first = episode.first_id - source.first_id();
    int64_t last = episode.last_id - source.first_id();
    if (last < rows.start || first >= stop) continue;
    if (first >= rows.start && last < stop) {
      digest.add(first, last, episode.length);
      continue;
    }
    const RowList steps = episodes.rows_of(episode, source);
    int64_t length = 0;
    for (int64_t i = 0; i < steps.count; ++i) {
      if (steps[i] < rows.start || steps[i] >= stop) continue;
      if (length++ == 0) first = steps[i];
      last = steps[i];
    }
    if (length > 0) digest.add(first, last, length);
  }
  return digest;
}

}  // namespace tdstore::convert
