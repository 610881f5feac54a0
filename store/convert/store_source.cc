#include "store/convert/store_source.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "format/encoded.h"
#include "format/schema.h"
#include "format/shape.h"
#include "store/convert/json_values.h"
#include "store/convert/reshape_tree.h"
#include "store/describe.h"
#include "store/memory/buffer_pool.h"

namespace tdstore::convert {
namespace {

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

// Puts zeros, empty pieces or nulls between the items of the filled rows.
Items with_gaps(const Leaf& leaf, const Items& found, const std::vector<bool>& is_filled) {
  Items all{std::ssize(is_filled), found.data, found.bytes, {}, {}, found.has_bytes};
  const int64_t width = format::byte_size(leaf.dtype, leaf.item_shape());
  const int64_t sizes = leaf.form == Leaf::Form::ragged ? leaf.pieces_in_item() * leaf.rank : 0;
  if (leaf.form == Leaf::Form::dense) {
    all.data = core::allocate_bytes(all.bytes = all.count * width);
    if (all.bytes > 0) std::memset(all.data.get(), 0, all.bytes);
  }
  all.sizes.resize(all.count * sizes);
  if (leaf.form == Leaf::Form::values)
    all.values.resize(all.count, repeated("null", leaf.item_shape()));
  for (int64_t row = 0, next = 0; row < all.count; next += is_filled[row++] ? 1 : 0) {
    if (!is_filled[row]) continue;
    if (leaf.form == Leaf::Form::values) all.values[row] = found.values[next];
    if (leaf.form == Leaf::Form::dense)
      std::copy_n(found.data.get() + next * width, width, all.data.get() + row * width);
    std::copy_n(found.sizes.begin() + next * sizes, sizes, all.sizes.begin() + row * sizes);
  }
  return all;
}

// A mask has the batch size of the rows, so each flag may stand several times.
Items mask_items(const Leaf& leaf, const std::vector<bool>& flags) {
  const auto bytes = std::make_shared<std::vector<uint8_t>>();
  for (const bool flag : flags) bytes->insert(bytes->end(), leaf.pieces_in_item(), flag ? 1 : 0);
  return {
      std::ssize(flags), {bytes, reinterpret_cast<std::byte*>(bytes->data())}, std::ssize(*bytes)};
}

// From each late key to itself, and from each mask to its late key.
using LateKeyOf = std::map<Key, Key>;

class StoreSource final : public Source {
 public:
  StoreSource(core::Description description, core::Subset handle, LateKeyOf late,
              bool follows_writers)
      : Source(std::move(description)),
        handle_(std::move(handle)),
        store_(handle_.store()),
        first_id_(this->description().store->ids.start),
        late_(std::move(late)),
        follows_writers_(follows_writers) {}

  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    constexpr int kMostTries = 100;
    if (!follows_writers_) return read_ids(chosen, ids_of(positions, first_id_));
    if (late_.empty())
      return read_own(chosen, [&](const Keys& keys) { return store_.take(positions, keys); });
    for (int tries = 1;; ++tries) {
      try {
        return read_ids(chosen, ids_of(positions, store_.ids().start));
      } catch (const EvictedError&) {
        if (tries == kMostTries) throw;
      }
    }
  }

  int64_t first_id() const override { return first_id_; }
  int64_t first_live_position() const override { return store_.ids().start - first_id_; }
  const core::Store* store() const override { return &store_; }
  Attrs attrs() const override { return store_.attrs(); }
  std::vector<double> priorities(Positions positions) override {
    const std::vector<float> values = store_.priorities(ids_of(positions, first_id_));
    return {values.begin(), values.end()};
  }
  double max_priority() const override { return store_.max_priority(); }

 private:
  static std::vector<int64_t> ids_of(Positions positions, int64_t first_id) {
    std::vector<int64_t> ids(positions.begin(), positions.end());
    for (int64_t& id : ids) id += first_id;
    return ids;
  }

  // Leaves the items of late keys and of their masks empty.
  template <class Read>
  std::vector<Items> read_own(std::span<const size_t> chosen, const Read& read) const {
    std::vector<Items> items(chosen.size());
    Keys keys;
    for (const size_t leaf : chosen) {
      if (!late_.contains(leaves()[leaf].key)) keys.push_back(leaves()[leaf].key);
    }
    if (keys.empty()) return items;
    const core::Batch batch = read(keys);
    std::map<Key, size_t> columns;
    for (size_t i = 0; i < batch.schema->size(); ++i) columns[core::key_of(*batch.schema, i)] = i;
    for (size_t i = 0; i < chosen.size(); ++i) {
      if (const auto column = columns.find(leaves()[chosen[i]].key); column != columns.end())
        items[i] = items_of(batch, column->second);
    }
    return items;
  }

  std::vector<Items> read_ids(std::span<const size_t> chosen, const std::vector<int64_t>& ids) {
    std::vector<Items> items =
        read_own(chosen, [&](const Keys& keys) { return store_.get(ids, keys); });
    for (size_t i = 0; i < chosen.size(); ++i) {
      const Leaf& leaf = leaves()[chosen[i]];
      const auto late = late_.find(leaf.key);
      if (late == late_.end()) continue;
      const std::vector<bool> is_filled = filled(late->second, ids);
      if (late->second != leaf.key) {
        items[i] = mask_items(leaf, is_filled);
        continue;
      }
      std::vector<int64_t> filled_ids;
      for (size_t row = 0; row < ids.size(); ++row) {
        if (is_filled[row]) filled_ids.push_back(ids[row]);
      }
      const core::Batch batch = store_.get(filled_ids, {leaf.key});
      items[i] = with_gaps(leaf, items_of(batch, batch.schema->size() - 1), is_filled);
    }
    return items;
  }

  // A row that was once found unfilled stays so, in order that a key and its mask agree even if
  // they are read at different times.
  std::vector<bool> filled(const Key& key, const std::vector<int64_t>& ids) {
    std::vector<bool> is_filled = store_.filled(ids, {key});
    if (!ids.empty() && std::ranges::min(ids) < store_.ids().start)
      fail<EvictedError>("row {} of {} has been evicted", std::ranges::min(ids),
                         quote(store_.path().native()));
    std::vector<bool>& was_unfilled = unfilled_[key];
    for (size_t i = 0; i < ids.size(); ++i) {
      const auto place = static_cast<size_t>(ids[i] - first_id_);
      if (place >= was_unfilled.size()) was_unfilled.resize(place + 1);
      if (was_unfilled[place] || !is_filled[i]) {
        was_unfilled[place] = true;
        is_filled[i] = false;
      }
    }
    return is_filled;
  }

  core::Subset handle_;  // which, unlike a Store, can be shared with the caller
  const core::Store& store_;
  int64_t first_id_;
  LateKeyOf late_;
  std::map<Key, std::vector<bool>> unfilled_;  // by position
  bool follows_writers_;
};

// The handle may be on foreign data, or on a store that has since been moved.
core::Description describe_handle(const core::Store& store) {
  const IdRange ids = store.ids();
  const std::shared_ptr<const core::Schema> schema = store.schema_with_late_keys();
  return {.kind = "store",
          .root = schema ? format::schema_tree(*schema, ids.size()) : Node{.shape = {0}},
          .rows = ids.size(),
          .capacity = store.capacity(),
          .store = core::StoreState{ids}};
}

void add_mask(Node& root, const Key& mask) {
  const Shape rows = root.shape;
  Node* node = &root;
  for (const std::string& name : mask.names) {
    const auto child = std::ranges::find(node->children, name, &Node::name);
    node = child != node->children.end()
               ? &*child
               : &node->children.emplace_back(Node{.name = name, .shape = rows});
  }
  node->kind = Node::Kind::tensor;
  node->dtype = DType::boolean;
}

// The masks go with their keys, and may also be chosen or left out by their own names.
LateKeyOf add_masks(Node& root, const Keys& late_keys, SourceOptions& options) {
  LateKeyOf late;
  const std::set<Key> known = keys_in(root);
  std::string group = "filled";
  while (known.contains(Key(group))) group += '_';
  for (const Key& key : late_keys) {
    if (!known.contains(key)) continue;  // it was added a moment ago
    late[key] = key;
    if (!options.marks_filled) continue;
    Key mask = key;
    mask.names.insert(mask.names.begin(), group);
    late[mask] = key;
    add_mask(root, mask);
    const auto covers = [&](const Key& named) { return named.contains(key); };
    for (Keys* named : {&options.keys, &options.exclude}) {
      if (std::ranges::any_of(*named, covers)) named->push_back(mask);
    }
  }
  return late;
}

}  // namespace

std::unique_ptr<Source> open_store(const Path& path, const std::optional<core::Subset>& given,
                                   const SourceOptions& options) {
  // The handle comes first, since it keeps the store from being replaced.
  core::Subset handle = given ? *given : core::Subset(core::Store::open(path));
  core::Description found = given ? describe_handle(given->store()) : core::describe(path);
  SourceOptions chosen = options;
  LateKeyOf late = add_masks(found.root, handle.store().late_keys(), chosen);
  choose_keys(found.root, chosen.keys, chosen.exclude, path);
  return std::make_unique<StoreSource>(std::move(found), std::move(handle), std::move(late),
                                       options.follows_writers);
}

}  // namespace tdstore::convert
