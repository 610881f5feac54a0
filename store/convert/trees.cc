// Telling the formats apart, and reading those that tensordict and TorchRL write.

#include "store/convert/trees.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "format/limits.h"
#include "format/shape.h"
#include "format/torchrl_checkpoint.h"
#include "store/convert/items.h"
#include "store/tree/tree_reader.h"

namespace tdstore::convert {
namespace {

// Gives compressed tensors as streams, where load() would inflate each into memory.
class StreamingArchive final : public core::Source {
 public:
  explicit StreamingArchive(const os::File& file) : archive_(core::archive_source(file)) {
    for (const core::Archive::Item& item : archive_->items()) {
      if (item.is_compressed) compressed_.insert(item.name);
    }
  }

  std::string path_of(const std::string& name) const override { return archive_->path_of(name); }
  bool has_file(const std::string& name) const override { return archive_->has_file(name); }
  bool has_folder(const std::string& name) const override { return archive_->has_folder(name); }
  std::vector<std::string> list(const std::string& folder) const override {
    return archive_->list(folder);
  }
  std::string read(const std::string& name, int64_t max_bytes) override {
    return archive_->read(name, max_bytes);
  }

  // The reader asks for no data, so all that is `wanted` is tables of sizes, which it looks into.
  Bytes map(const std::string& name, int64_t bytes, DType dtype, bool wanted) override {
    if (wanted) return archive_->map(name, bytes, dtype, true);
    if (!compressed_.contains(name)) return archive_->map(name, bytes, DType::uint8, true);
    archive_->map(name, bytes, dtype, false);
    return streamed([archive = archive_, read = archive_->reader(name)](
                        int64_t offset, void* out, int64_t count) { read(offset, out, count); });
  }

 private:
  std::shared_ptr<core::Archive> archive_;
  std::set<std::string> compressed_;
};

// With environments, each of them has its slot as the first of its coordinates.
bool holds_slots(const Node& column, int64_t rows) {
  if (column.kind != Node::Kind::tensor || column.dtype != DType::int64 || column.shape.empty() ||
      column.shape[0] != rows)
    return false;
  const int64_t row_bytes = format::byte_size(column.dtype, std::span(column.shape).subspan(1));
  if (!column.data) return rows == 0;
  for (int64_t slot = 0; slot < rows && row_bytes > 0; ++slot) {
    int64_t value = 0;
    std::memcpy(&value, column.data.get() + slot * row_bytes, sizeof(value));
    if (value != slot) return false;
  }
  return true;
}

Tree read_checkpoint(core::Foreign foreign, const Path& path) {
  Tree tree{std::move(foreign.description)};
  Node& root = tree.description.root;
  if (!tree.description.capacity) return tree;
  const int64_t rows = tree.description.rows.value_or(0);
  if (root.kind != Node::Kind::dict) restack(root);
  if (rows > 0 && rows == tree.description.capacity)
    tree.first_slot = foreign.cursor.value_or(0) % rows;
  set_rows(root, rows);
  const os::File file = os::Directory::open(path).open_file(format::kStorageMetadata);
  const int64_t elements = format::parse_file(file.path(), [&] {
    return format::parse_storage_metadata(file.read_all(format::kMaxJsonBytes)).elements;
  });
  if (elements != rows && root.shape.size() > 1) tree.environments = root.shape[1];
  // TorchRL's own column of slot numbers means nothing in another order or buffer. But a plain
  // ReplayBuffer adds none, so there the key is the user's.
  std::erase_if(root.children, [&](const Node& child) {
    return child.name == "index" && holds_slots(child, rows);
  });
  add_buffer_state(tree, path, tree.first_slot);
  return tree;
}

Tree read_stock(const Path& path, const Keys& keys) {
  core::Foreign foreign = core::read_foreign(path, {.options = {keys}, .with_data = false});
  const std::string kind = foreign.description.kind;
  if (kind == "archive") {
    StreamingArchive archive(os::Directory::open(path.parent_path()).open_file(path.filename()));
    foreign.description.root =
        core::read_tree(archive, "", {.options = {keys}, .with_data = false});
  } else {
    foreign = core::read_foreign(path, {.options = {keys}});
  }
  if (kind == "torchrl") return read_checkpoint(std::move(foreign), path);
  if (os::status(path / Path(format::kStorageMetadata).filename())) {
    foreign.description.warnings.push_back(
        fmt::format("{} is the storage of a TorchRL checkpoint, with its rows in slot order and "
                    "unwritten ones too; give the folder above it",
                    quote(path.native())));
  }
  return {std::move(foreign.description)};
}

}  // namespace

void add_buffer_state(Tree& tree, const Path& path, int64_t cursor) {
  const os::Directory root = os::Directory::open(path);
  const std::unique_ptr<core::Source> files = core::directory_source(root, false);
  const auto parse = [&](const char* name, auto parser) {
    return format::parse_file(files->path_of(name),
                              [&] { return parser(files->read(name, format::kMaxJsonBytes)); });
  };
  const int64_t rows = tree.description.rows.value_or(0);
  if (rows == 0) return;
  tree.first_id = tree.first_priority = rows == tree.description.capacity ? cursor % rows : 0;
  if (files->has_file(format::kWriterMetadata)) {
    const auto written = parse(format::kWriterMetadata, format::parse_writer_metadata).write_count;
    tree.first_id = std::max(tree.first_id, written.value_or(0) - rows);
  }
  if (!files->has_file(format::kSumTreeLeaves)) return;
  tree.priorities = parse(format::kSamplerMetadata, format::parse_sampler_metadata);
  tree.priorities->leaves =
      files->map(format::kSumTreeLeaves, 8 * rows * std::max<int64_t>(tree.environments, 1),
                 DType::float64, true);
}

Tree read_tree(const Path& path, const Keys& keys) {
  if (std::optional<Tree> flat = read_flat_file(path)) return std::move(*flat);
  if (is_compact_checkpoint(path)) return read_compact_checkpoint(path);
  try {
    return read_stock(path, keys);
  } catch (const MissingKeyError&) {
    return read_stock(path, {});  // so that the caller can suggest another key
  }
}

}  // namespace tdstore::convert
