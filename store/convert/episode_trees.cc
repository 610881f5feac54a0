#include "store/convert/episode_trees.h"

#include <algorithm>
#include <map>

#include "format/limits.h"
#include "format/shape.h"
#include "store/convert/items.h"
#include "store/convert/loose_arrays.h"
#include "store/convert/supplied.h"
#include "store/memory/buffer_pool.h"
#include "store/os/waiting.h"
#include "store/schema/cast.h"

namespace tdstore::convert {
namespace {

// How an array lies along the steps of its episode.
enum class Fit : uint8_t { steps, one_more, single, none };

Fit fit_of(const Shape& shape, int64_t steps) {
  if (shape.empty()) return Fit::single;
  return shape[0] == steps ? Fit::steps : shape[0] == steps + 1 ? Fit::one_more : Fit::none;
}

// What holds the numbers of both, if anything does.
std::optional<DType> common_dtype(DType one, DType other) {
  if (one == other) return one;
  if (one == DType::uint64 || other == DType::uint64) return std::nullopt;
  for (const DType wide : {DType::int64, DType::float64}) {
    if (core::can_cast(one, wide) && core::can_cast(other, wide)) return wide;
  }
  return std::nullopt;
}

// One key, over the episodes so far.
struct KeyOfEpisodes {
  void add(const Leaf& found, const Shape& shape, int64_t steps, const std::string& episode) {
    const Fit own_fit = fit_of(shape, steps);
    if (episodes++ == 0) {
      leaf = found;
      first_shape = shape;
      first_episode = episode;
      fit = own_fit;
    }
    has_one_shape &= shape == first_shape;
    fits_any |= own_fit != Fit::none;
    if (!objection.empty()) return;
    const std::optional<DType> dtype = common_dtype(leaf.dtype, found.dtype);
    const bool is_alike = std::ranges::equal(leaf.item_shape(), found.item_shape());
    const bool can_be_ragged = found.form == Leaf::Form::dense && shape.size() > 1 &&
                               shape.size() == first_shape.size() &&
                               found.origin == Leaf::Origin::plain;
    if (found.form == Leaf::Form::opaque) {
      objection = found.why;
    } else if (own_fit != fit || fit == Fit::none) {
      objection = fmt::format("it has the shape {} in {}, which has {} steps", shape_text(shape),
                              quote(episode), steps);
      fit = Fit::none;
    } else if (!dtype || found.form != leaf.form || found.rank != leaf.rank ||
               found.origin != leaf.origin || (!is_alike && !can_be_ragged)) {
      objection = fmt::format("it is {} {} in {}, but {} {} in {}", leaf.type_name(),
                              shape_text(first_shape), quote(first_episode), found.type_name(),
                              shape_text(shape), quote(episode));
    } else {
      leaf.dtype = *dtype;
      is_ragged |= !is_alike;
    }
  }

  // An array of one shape, such as a goal, may have the length of some episode by chance.
  bool is_of_steps() const { return fits_any && (fit != Fit::none || !has_one_shape); }

  Leaf joined(int64_t rows) const {
    Leaf all = leaf;
    all.shape = format::with_rows(rows, leaf.item_shape());
    if (!is_ragged) return all;
    return {all.key, Leaf::Form::ragged, all.dtype, {rows}, std::ssize(leaf.item_shape())};
  }

  Leaf leaf;
  Shape first_shape;
  std::string first_episode;
  Fit fit = Fit::none;
  size_t episodes = 0;
  size_t first_without = 0;  // the first episode that lacks it, if any does
  bool has_one_shape = true;
  bool fits_any = false;
  bool is_ragged = false;
  std::string objection;
};

// Reads any episode, and keeps the last one open.
class EpisodeReader {
 public:
  explicit EpisodeReader(EpisodeTrees trees) : trees_(std::move(trees)) {}

  void add(size_t tree, int64_t start) {
    places_.push_back(tree);
    starts_.push_back(start);
  }
  const std::vector<int64_t>& starts() const { return starts_; }

  // `wanted` is the joined key. `shift` is 1 for its "next".
  Items read(const Leaf& wanted, int64_t shift, Positions rows) {
    if (rows.empty()) return {.data = core::allocate_bytes(0)};
    const auto episode = std::ranges::upper_bound(starts_, rows[0]) - starts_.begin() - 1;
    open(places_[episode]);
    const auto found = readers_.find(wanted.key);
    if (found == readers_.end()) fail_changed();
    auto& [leaf, reader] = found->second;
    std::vector<int64_t> positions;
    for (const int64_t row : rows) {
      positions.push_back(leaf.shape.empty() ? 0 : row - starts_[episode] + shift);
      if (positions.back() >= leaf.items()) fail_changed();
    }
    const bool is_widened = wanted.form == Leaf::Form::ragged && leaf.form == Leaf::Form::dense;
    if (common_dtype(wanted.dtype, leaf.dtype) != wanted.dtype ||
        (is_widened ? std::ssize(leaf.item_shape()) != wanted.rank
                    : leaf.form != wanted.form || leaf.rank != wanted.rank ||
                          !std::ranges::equal(leaf.item_shape(), wanted.item_shape())))
      fail_changed();
    Items items = reader.read(positions);
    for (int64_t i = 0; is_widened && i < items.count; ++i)
      items.sizes.insert(items.sizes.end(), leaf.item_shape().begin(), leaf.item_shape().end());
    if (leaf.dtype == wanted.dtype) return items;
    const int64_t count = items.bytes / dtype_size(leaf.dtype);
    if (core::rounds_an_integer(leaf.dtype, items.data.get(), wanted.dtype, count)) {
      refuse_key(
          wanted.key, "one column",
          fmt::format("it has floats in some episodes, and in {} an integer that {} would round",
                      quote(trees_.names[*open_]), dtype_name(wanted.dtype)));
    }
    items.bytes = count * dtype_size(wanted.dtype);
    const Bytes narrow = std::exchange(items.data, core::allocate_bytes(items.bytes));
    core::cast(leaf.dtype, narrow.get(), wanted.dtype, items.data.get(), count);
    return items;
  }

 private:
  void open(size_t tree) {
    if (open_ == tree) return;
    open_.reset();
    readers_.clear();
    root_ = trees_.open(tree);
    for_each_entry(root_, [&](const Key& key, const Node& node) {
      readers_.try_emplace(key, leaf_of(key, node), ItemReader(node));
    });
    open_ = tree;
  }

  [[noreturn]] void fail_changed() const {
    fail<BusyError>("{} has changed since it was first read; try again",
                    quote(trees_.names[open_.value_or(0)]));
  }

  EpisodeTrees trees_;
  std::vector<size_t> places_;  // of the episodes that have steps, among the trees
  std::vector<int64_t> starts_;
  std::optional<size_t> open_;
  Node root_;
  std::map<Key, std::pair<Leaf, ItemReader>> readers_;
};

}  // namespace

JoinedEpisodes join_episodes(EpisodeTrees trees) {
  const auto reader = std::make_shared<EpisodeReader>(trees);
  JoinedEpisodes joined;
  Keys order;
  std::map<Key, KeyOfEpisodes> keys;
  std::vector<std::string> names;  // of the episodes that have steps
  for (size_t i = 0; i < trees.names.size(); ++i, os::check_interrupt()) {
    const Node root = trees.open(i);
    const int64_t steps = steps_of(root).value_or(0);
    if (steps == 0) {
      joined.warnings.push_back(
          fmt::format("{} has no steps, and is left out", quote(trees.names[i])));
      continue;
    }
    for_each_entry(root, [&](const Key& key, const Node& node) {
      if (node.kind == Node::Kind::dict) return;
      const auto [place, is_new] = keys.try_emplace(key);
      KeyOfEpisodes& seen = place->second;
      if (is_new) order.push_back(key);
      if (seen.episodes == names.size()) ++seen.first_without;
      seen.add(leaf_of(key, node), node.shape, steps, trees.names[i]);
    });
    if (keys.size() > format::kMaxStoreEntries) {
      fail<UnsupportedError>("the episodes up to {} have more keys than the limit of {}",
                             quote(trees.names[i]), format::kMaxStoreEntries);
    }
    names.push_back(std::move(trees.names[i]));
    reader->add(i, joined.rows);
    joined.rows += steps;
  }
  joined.starts = reader->starts();

  Entries next_entries;
  Keys guessed;
  for (const Key& key : order) {
    KeyOfEpisodes& seen = keys[key];
    const std::optional<Key> next = seen.fit == Fit::one_more ? next_of(key, order) : std::nullopt;
    if (seen.objection.empty() && seen.episodes < names.size())
      seen.objection = fmt::format("{} lacks it", quote(names[seen.first_without]));
    if (seen.objection.empty() && seen.fit == Fit::one_more && !next)
      seen.objection =
          "it has one more item than there are steps, and its name under 'next' is taken";
    if (!seen.objection.empty()) {
      const bool is_of_steps = seen.is_of_steps() && seen.fit != Fit::single;
      joined.entries.emplace_back(key, Node{.kind = Node::Kind::unreadable,
                                            .shape = is_of_steps ? Shape{joined.rows} : Shape(),
                                            .text = seen.objection});
      continue;
    }
    const auto node_at = [&, leaf = seen.joined(joined.rows)](int64_t shift) {
      return supplied_node(
          leaf, [reader, leaf, shift](Positions rows) { return reader->read(leaf, shift, rows); });
    };
    joined.entries.emplace_back(key, node_at(0));
    if (!next) continue;
    next_entries.emplace_back(*next, node_at(1));
    guessed.push_back(key);
  }
  std::ranges::move(next_entries, std::back_inserter(joined.entries));
  warn_of_guessed_next(guessed, "each episode's steps", joined.warnings);
  return joined;
}

}  // namespace tdstore::convert
