// The checkpoints of TorchRL's FlatStorageCheckpointer and NestedStorageCheckpointer.
//
// Both drop "next". Its reward and flags move to the root. Each of its other keys shares one
// column with the root's, which has an extra entry after every episode's last step. Environments
// come one after another, each with the whole capacity, and a full ring starts at its oldest row.
// The nested form is the same bytes, with tables of sizes that cut them into episodes.

#include <algorithm>
#include <cstring>

#include "format/file_names.h"
#include "format/shape.h"
#include "store/tree/checkpoint.h"
#include "store/tree/entries.h"
#include "store/tree/streamed.h"

namespace tdstore::core {
namespace {

struct CompactLayout {
  Shape storage_shape;
  int64_t steps = 0;  // in each environment's block
  int64_t environments = 1;
  int64_t rows = 0;
  int64_t first_slot = 0;     // of the oldest row, with which each block starts
  std::vector<int64_t> ends;  // the entries that an extra one follows
};

enum class Placement : uint8_t { plain, before_step, after_step };

format::Json take_setting(Node& root, const char* name) {
  const auto found = std::ranges::find(root.children, name, &Node::name);
  if (found == root.children.end() || found->kind != Node::Kind::value || found->is_pickled)
    fail<format::Malformed>("it has no {}", quote(name));
  format::Json value = format::Json::parse(found->text);
  root.children.erase(found);
  return value;
}

Node as_flat_tensor(const Key& key, const Node& node) {
  if (node.kind == Node::Kind::tensor && !node.shape.empty()) return node;
  const Node* table = node.kind == Node::Kind::ragged ? &node.children[1] : nullptr;
  if (table == nullptr || table->shape[0] == 0 || table->shape[1] == 0)
    fail<format::Malformed>("{} is not a column of steps", quote_key(key));
  const auto* sizes = reinterpret_cast<const int64_t*>(table->data.get());
  Node flat = node.children[0];
  flat.shape.assign(sizes, sizes + table->shape[1]);
  for (int64_t i = 1; i < table->shape[0]; ++i) flat.shape[0] += sizes[i * table->shape[1]];
  if (format::byte_size(flat.dtype, flat.shape) !=
      format::byte_size(flat.dtype, node.children[0].shape))
    fail<format::Malformed>("the episodes of {} differ in more than length", quote_key(key));
  return flat;
}

void find_ends(const Node& done, CompactLayout& layout) {
  const int64_t total = layout.steps * layout.environments;
  if (format::byte_size(done.dtype, done.shape) != total || done.shape[0] != total)
    fail<format::Malformed>("key 'done' does not have one flag for each of {} steps", total);
  for (int64_t i = 0; i < total; ++i) {
    std::byte flag{};
    read_bytes(done.data, i, &flag, 1);
    if (flag != std::byte{0} || i % layout.steps == layout.rows - 1) layout.ends.push_back(i);
  }
}

// Before 0.15, TorchRL saved whatever flags the unwritten slots happened to hold. A flag in an
// environment's last slot gets an extra entry like any other, and the entries after it move along.
// But the nested form's table of sizes does not count that entry, so the file is longer than it
// says.
void map_uncounted_entries(Source& files, const Key& key, const CompactLayout& layout, Node& flat) {
  const int64_t uncounted = std::ranges::count_if(layout.ends, [&](int64_t end) {
    return layout.rows < layout.steps && end % layout.steps == layout.steps - 1;
  });
  const int64_t entries = layout.steps * layout.environments + std::ssize(layout.ends);
  if (uncounted == 0 || flat.shape[0] != entries - uncounted) return;
  flat.shape[0] = entries;
  if (const int64_t bytes = format::byte_size(flat.dtype, flat.shape); bytes > 0) {
    const std::string stem = format::join(format::kStorageFolder, format::relative_path(key));
    flat.data = files.map(stem + format::kTensorSuffix, bytes, flat.dtype, true);
  }
}

Node expand(const Node& flat, const std::shared_ptr<const CompactLayout>& layout,
            Placement placement) {
  Node column{.kind = Node::Kind::tensor, .shape = layout->storage_shape, .dtype = flat.dtype};
  column.shape[0] = layout->rows;
  column.shape.insert(column.shape.end(), flat.shape.begin() + 1, flat.shape.end());
  const int64_t width = format::byte_size(flat.dtype, std::span(flat.shape).subspan(1));
  column.data = streamed([=, data = flat.data](int64_t offset, void* out, int64_t bytes) {
    for (int64_t done = 0; done < bytes; done += width) {
      const int64_t wanted = (offset + done) / width;
      const int64_t slot = wanted / layout->environments;
      const int64_t step = (slot + layout->rows - layout->first_slot) % layout->rows;
      int64_t entry = wanted % layout->environments * layout->steps + step;
      if (placement != Placement::plain)
        entry += std::ranges::lower_bound(layout->ends, entry) - layout->ends.begin();
      if (placement == Placement::after_step) ++entry;
      read_bytes(data, entry * width, static_cast<std::byte*>(out) + done, width);
    }
  });
  return column;
}

void set_batch_size(Node& group, const Shape& batch_size) {
  if (group.kind != Node::Kind::dict) return;
  group.shape = batch_size;
  for (Node& child : group.children) set_batch_size(child, batch_size);
}

// `files` is null for HDF5.
SavedStorage expand_storage(Node flat, Source* files) {
  const auto layout = std::make_shared<CompactLayout>();
  const int64_t shift = take_setting(flat, "shift").as_count();
  const bool is_full = take_setting(flat, "is_full").as_bool();
  Shape batch_size = layout->storage_shape =
      format::parse_shape(take_setting(flat, "_storage_shape"));
  const int64_t total = format::byte_size(DType::uint8, batch_size);
  if (batch_size.empty() || total == 0 || shift > batch_size[0])
    fail<format::Malformed>("a shift of {} does not fit the shape {}", shift,
                            shape_text(batch_size));
  layout->steps = batch_size[0];
  layout->environments = total / layout->steps;
  batch_size[0] = layout->rows = is_full ? layout->steps : shift;
  if (layout->rows == layout->steps) layout->first_slot = shift % layout->steps;

  std::vector<std::pair<Key, Node>> stored;
  for_each_entry(flat, [&](const Key& key, const Node& node) {
    if (node.kind != Node::Kind::dict) stored.emplace_back(key, as_flat_tensor(key, node));
  });
  std::ranges::sort(stored, std::less(),
                    &std::pair<Key, Node>::first);  // TorchRL's order is a hash's
  const auto done =
      std::ranges::find(stored, Key(format::kCompactFlags[0]), &std::pair<Key, Node>::first);
  if (done == stored.end()) fail<format::Malformed>("it has no key 'done'");
  find_ends(done->second, *layout);
  for (auto& [key, node] : stored) {
    if (files != nullptr && node.shape[0] != total)
      map_uncounted_entries(*files, key, *layout, node);
  }

  std::vector<std::pair<Key, Node>> leaves;
  std::vector<std::pair<Key, Node>> next_leaves;
  for (const auto& entry : stored) {
    const Key& key = entry.first;
    const Node& node = entry.second;
    Key next = key;
    next.names.insert(next.names.begin(), "next");
    const bool is_flag =
        std::ranges::any_of(format::kCompactFlags, [&](const char* flag) { return key == flag; });
    if (node.shape[0] == total + std::ssize(layout->ends)) {
      leaves.emplace_back(key, expand(node, layout, Placement::before_step));
      next_leaves.emplace_back(next, expand(node, layout, Placement::after_step));
    } else if (node.shape[0] != total) {
      fail<format::Malformed>("{} has {} entries, for {} steps in {} episodes", quote_key(key),
                              node.shape[0], total, layout->ends.size());
    } else if (is_flag || key == format::kCompactReward) {
      Node column = next_leaves.emplace_back(next, expand(node, layout, Placement::plain)).second;
      // The root's own flags were not saved. TorchRL's loader makes them false too.
      column.data = streamed([](int64_t, void* out, int64_t bytes) { std::memset(out, 0, bytes); });
      if (is_flag) leaves.emplace_back(key, std::move(column));
    } else {
      leaves.emplace_back(key, expand(node, layout, Placement::plain));
    }
  }
  std::ranges::move(next_leaves, std::back_inserter(leaves));
  SavedStorage saved{nest(std::move(leaves)),
                     layout->rows,
                     layout->steps,
                     shift,
                     batch_size.size() > 1 ? batch_size[1] : 0,
                     true};
  set_batch_size(saved.root, batch_size);
  return saved;
}

}  // namespace

SavedStorage read_compact_storage(Source& files) {
  Node flat = read_tree(files, format::kStorageFolder, {});
  return format::parse_file(files.path_of(format::kStorageFolder),
                            [&] { return expand_storage(std::move(flat), &files); });
}

SavedStorage expand_hdf5_storage(Node flat, const std::string& path) {
  return format::parse_file(path, [&] { return expand_storage(std::move(flat), nullptr); });
}

}  // namespace tdstore::core
