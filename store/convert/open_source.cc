// The two kinds of Source: a store, read through its engine, and a tree.

#include <map>

#include "format/encoded.h"
#include "format/shape.h"
#include "format/store_files.h"
#include "store/convert/items.h"
#include "store/convert/loose_arrays.h"
#include "store/convert/reshape_tree.h"
#include "store/lifecycle/attach.h"
#include "store/os/waiting.h"
#include "store/tree/tree_reader.h"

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
  TreeSource(core::Foreign tree, bool is_loose)
      : Source(std::move(tree.description)), tree_(std::move(tree)), is_loose_(is_loose) {
    for (const Node* node : leaf_nodes(layout())) readers_.emplace_back(*node);
  }

  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    const std::vector<int64_t> slots = slots_of(positions);
    std::vector<Items> items;
    items.reserve(chosen.size());
    for (const size_t leaf : chosen)
      items.push_back(readers_[leaf].read(leaves()[leaf].by_row ? slots : positions));
    return items;
  }

  bool has_loose_arrays() const override { return is_loose_; }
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
  std::vector<int64_t> slots_of(Positions positions) const {
    std::vector<int64_t> slots(positions.begin(), positions.end());
    for (int64_t& slot : slots)
      slot += tree_.first_slot - (slot + tree_.first_slot >= rows() ? rows() : 0);
    return slots;
  }

  core::Foreign tree_;
  bool is_loose_;
  std::vector<ItemReader> readers_;
};

Items items_of(const core::Batch& batch, size_t index) {
  const core::Entry& entry = (*batch.schema)[index];
  Items items{batch.rows, batch.columns[index]};
  if (!entry.is_variable()) {
    items.bytes = batch.rows * format::byte_size(entry.dtype, entry.shape);
    return items;
  }
  const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[index].get());
  if (entry.kind == core::Entry::Kind::ragged) {
    const format::Coding coding(entry);
    items.bytes = coding.bytes_of(sizes, batch.rows * coding.pieces);
    items.sizes.assign(sizes, sizes + batch.rows * coding.pieces * coding.rank);
    return items;
  }
  format::ValueCursor values{reinterpret_cast<const char*>(items.data.get()), sizes};
  format::parse_file(entry.name, [&] {
    for (int64_t row = 0; row < batch.rows; ++row)
      items.values.push_back(values.next_as_json(entry.shape));
  });
  items.has_bytes = values.met_bytes;
  return items;
}

class StoreSource final : public Source {
 public:
  StoreSource(core::Description description, core::Subset handle, bool follows_writers)
      : Source(std::move(description)),
        handle_(std::move(handle)),
        store_(handle_.store()),
        first_id_(this->description().store->ids.start),
        follows_writers_(follows_writers) {}

  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    if (chosen.empty()) return {};
    Keys keys;
    for (const size_t leaf : chosen) keys.push_back(leaves()[leaf].key);
    const core::Batch batch =
        follows_writers_ ? store_.take(positions, keys) : store_.get(ids_of(positions), keys);
    std::map<Key, size_t> columns;
    for (size_t i = 0; i < batch.schema->size(); ++i) columns[core::key_of(*batch.schema, i)] = i;
    std::vector<Items> items;
    items.reserve(keys.size());
    for (const Key& key : keys) items.push_back(items_of(batch, columns.at(key)));
    return items;
  }

  int64_t first_id() const override { return first_id_; }
  int64_t first_live_position() const override { return store_.ids().start - first_id_; }
  const core::Store* store() const override { return &store_; }
  Attrs attrs() const override { return store_.attrs(); }

  std::vector<double> priorities(Positions positions) override {
    const std::vector<float> values = store_.priorities(ids_of(positions));
    return {values.begin(), values.end()};
  }

  double max_priority() const override { return store_.max_priority(); }

 private:
  std::vector<int64_t> ids_of(Positions positions) const {
    std::vector<int64_t> ids(positions.begin(), positions.end());
    for (int64_t& id : ids) id += first_id_;
    return ids;
  }

  core::Subset handle_;  // which, unlike a Store, can be shared with the caller
  const core::Store& store_;
  int64_t first_id_;
  bool follows_writers_;
};

// The handle may be on foreign data, or on a store that has since been moved.
core::Description describe_handle(const core::Store& store) {
  const IdRange ids = store.ids();
  const std::shared_ptr<const core::Schema> schema = store.schema();
  return {.kind = "store",
          .root = schema ? format::schema_tree(*schema, ids.size()) : Node{.shape = {0}},
          .rows = ids.size(),
          .capacity = store.capacity(),
          .store = core::StoreState{ids}};
}

std::unique_ptr<Source> open_store(const Path& path, const std::optional<core::Subset>& given,
                                   const SourceOptions& options) {
  // The handle comes first, since it keeps the store from being replaced.
  core::Subset handle = given ? *given : core::Subset(core::Store::open(path));
  core::Description found = given ? describe_handle(given->store()) : core::describe(path);
  choose_keys(found.root, options.keys, options.exclude, path);
  return std::make_unique<StoreSource>(std::move(found), std::move(handle),
                                       options.follows_writers);
}

core::Foreign read_with_keys(const Path& path, const Keys& keys) {
  try {
    return core::read_foreign(path,
                              {.options = {keys}, .with_priorities = true, .may_stream = true});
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
  if (infers || found.kind == "npz" || found.kind == "safetensors") infer_rows(found.root);
  if (!found.rows && !found.root.shape.empty()) found.rows = found.root.shape[0];
}

}  // namespace

std::unique_ptr<Source> Source::open(const DataSource& data, const SourceOptions& options) {
  os::before_long_work();
  const Path path = os::resolve(data.path());
  if (data.engine() || core::is_store(path)) return open_store(path, data.engine(), options);
  Keys named = options.keys;  // with the excluded ones, so that those are known to exist
  if (!named.empty()) named.insert(named.end(), options.exclude.begin(), options.exclude.end());
  core::Foreign tree = read_with_keys(path, named);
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
  return std::make_unique<TreeSource>(std::move(tree), was_loose);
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
      core::read_foreign(path, {.with_data = false, .may_stream = true}).description;
  if (found.capacity) set_rows(found.root, found.rows.value_or(0));
  settle_rows(found, false);
  if (is_loose(found.root)) found.rows = steps_by_name(found.root);
  return found;
}

}  // namespace tdstore::convert
