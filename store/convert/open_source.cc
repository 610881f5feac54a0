// Opening a Source. That of a store is in store_source.cc, and that of a tree is here.

#include "format/shape.h"
#include "store/convert/items.h"
#include "store/convert/loose_arrays.h"
#include "store/convert/read_any.h"
#include "store/convert/reshape_tree.h"
#include "store/convert/store_source.h"
#include "store/convert/supplied.h"
#include "store/lifecycle/attach.h"
#include "store/os/waiting.h"

namespace tdstore::convert {
namespace {

// In the order of Source::leaves().
std::vector<const Node*> leaf_nodes(const Node& root) {
  std::vector<const Node*> nodes;
  for_each_entry(root, [&](const Key& /*key*/, const Node& node) {
    if (node.kind != Node::Kind::dict) nodes.push_back(&node);
  });
  return nodes;
}

class TreeSource final : public Source {
 public:
  TreeSource(Tree tree, bool is_loose)
      : Source(std::move(tree.foreign.description)),
        tree_(std::move(tree.foreign)),
        episodes_(std::move(tree.episodes)),
        is_joined_(tree.is_joined),
        is_loose_(is_loose),
        keeps_jpeg_(leaves().size()) {
    for (const Node* node : leaf_nodes(layout())) readers_.emplace_back(*node);
  }

  // Joined episodes are read one after another, so that each is opened once for all of its keys.
  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    std::vector<std::vector<Items>> parts(chosen.size());
    do {
      const Positions some = positions.first(count_together(positions));
      const std::vector<int64_t> slots = slots_of(some);
      for (size_t i = 0; i < chosen.size(); ++i)
        parts[i].push_back(readers_[chosen[i]].read(leaves()[chosen[i]].by_row ? slots : some));
      positions = positions.subspan(some.size());
    } while (!positions.empty());
    std::vector<Items> items;
    items.reserve(chosen.size());
    for (size_t i = 0; i < chosen.size(); ++i) {
      Items& read = items.emplace_back(concatenate(std::move(parts[i])));
      if (read.is_jpeg && !keeps_jpeg_[chosen[i]]) read = decoded(leaves()[chosen[i]], read);
    }
    return items;
  }

  void keep_jpeg(size_t leaf) override { keeps_jpeg_[leaf] = true; }
  bool has_loose_arrays() const override { return is_loose_; }
  EpisodeList listed_episodes() const override { return episodes_; }
  int64_t environments() const override { return tree_.environments; }
  int64_t first_id() const override { return tree_.first_id; }
  Attrs attrs() const override { return tree_.attrs; }

  std::vector<double> priorities(Positions positions) override {
    if (!tree_.priorities) return {};
    const int64_t width = tree_.priorities->slots_per_row;
    std::vector<double> values;
    for (const int64_t slot : slots_of(positions)) {
      for (int64_t i = 0; i < width; ++i)
        values.push_back(tree_.priorities->of_slot(slot * width + i));
    }
    return values;
  }

  double max_priority() const override { return tree_.priorities ? tree_.priorities->largest : 1; }

 private:
  // How many of the first positions can be read in one call.
  size_t count_together(Positions positions) const {
    if (!is_joined_ || positions.empty() || episodes_.starts.empty()) return positions.size();
    const auto next = std::ranges::upper_bound(episodes_.starts, positions[0]);
    const int64_t stop = next == episodes_.starts.end() ? rows() : *next;
    const auto is_outside = [&](int64_t position) {
      return position < *(next - 1) || position >= stop;
    };
    return std::ranges::find_if(positions.subspan(1), is_outside) - positions.subspan(1).begin() +
           1;
  }

  std::vector<int64_t> slots_of(Positions positions) const {
    std::vector<int64_t> slots(positions.begin(), positions.end());
    for (int64_t& slot : slots)
      slot += tree_.first_slot - (slot + tree_.first_slot >= rows() ? rows() : 0);
    return slots;
  }

  core::Foreign tree_;
  EpisodeList episodes_;
  bool is_joined_;
  bool is_loose_;
  std::vector<bool> keeps_jpeg_;
  std::vector<ItemReader> readers_;
};

Tree read_with_keys(const Path& path, const Keys& keys) {
  try {
    return read_any(path, {.options = {keys}, .with_priorities = true, .may_stream = true});
  } catch (const MissingKeyError&) {
    if (keys.empty()) throw;
    return read_with_keys(path, {});  // so that choose_keys() can suggest another key
  }
}

// A checkpoint's tensors have room for its whole capacity.
void keep_written_rows(core::Description& found) {
  if (!found.capacity) return;
  if (found.root.kind != Node::Kind::dict) restack(found.root);
  set_rows(found.root, found.rows.value_or(0));
}

void settle_rows(core::Description& found, bool infers) {
  constexpr std::array kFlatKinds{"npz", "npy", "safetensors", "hdf5", "zarr"};
  if (infers || std::ranges::count(kFlatKinds, found.kind) > 0) infer_rows(found.root);
  if (!found.rows && !found.root.shape.empty()) found.rows = found.root.shape[0];
}

}  // namespace

std::unique_ptr<Source> Source::open(const DataSource& data, const SourceOptions& options) {
  os::before_long_work();
  const Path path = os::resolve(data.path());
  if (data.engine() || core::is_store(path)) return open_store(path, data.engine(), options);
  Keys named = options.keys;  // with the excluded ones, so that those are known to exist
  if (!named.empty()) named.insert(named.end(), options.exclude.begin(), options.exclude.end());
  Tree read = read_with_keys(path, named);
  core::Foreign& tree = read.foreign;
  keep_written_rows(tree.description);
  Keys exclude = options.exclude;
  if (tree.had_slot_numbers) {  // which `tdstore ls` lists
    std::erase(exclude, Key(format::kSlotKey));
    if (std::ranges::count(options.keys, Key(format::kSlotKey)) > 0) {
      fail<MissingKeyError>("{} of {} holds only TorchRL's slot numbers, and is never read",
                            quote_key(format::kSlotKey), quote(path.native()));
    }
  }
  choose_keys(tree.description.root, options.keys, exclude, path);
  const bool was_loose = is_loose(tree.description.root);
  if (was_loose && options.wants_rows && !options.keeps_shapes) arrange_as_steps(tree.description);
  if (options.wants_rows) restack(tree.description.root);
  settle_rows(tree.description, options.wants_rows);
  const bool has_loose_arrays = was_loose || read.has_known_steps;
  return std::make_unique<TreeSource>(std::move(read), has_loose_arrays);
}

core::Store open_for_snapshot(const Path& path, std::vector<std::string>& warnings) {
  if (const auto state = core::describe(path).store; state && state->has_writers) {
    try {
      return core::Store::open(path, Mode::read_write);
    } catch (const Error& error) {
      warnings.push_back(fmt::format("writers may overtake the copy, because {}", error.what()));
    }
  }
  return core::Store::open(path);
}

core::Description describe(const Path& given_path) {
  const Path path = os::resolve(given_path);
  if (core::is_store(path)) return core::describe(path);
  core::Description found =
      read_any(path, {.with_data = false, .may_stream = true}).foreign.description;
  if (found.capacity) set_rows(found.root, found.rows.value_or(0));
  settle_rows(found, false);
  if (is_loose(found.root)) found.rows = steps_by_name(found.root);
  return found;
}

}  // namespace tdstore::convert
