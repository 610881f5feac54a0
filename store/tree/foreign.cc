// Telling the kinds of foreign data apart.

#include <algorithm>
#include <cstring>

#include "format/consolidated.h"
#include "format/file_names.h"
#include "format/limits.h"
#include "format/safetensors.h"
#include "format/shape.h"
#include "format/torchrl_checkpoint.h"
#include "store/os/waiting.h"
#include "store/tree/draft.h"
#include "store/tree/key_filter.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {
namespace {

Node filtered(Node root, const ReadRequest& request, const std::string& path) {
  KeyFilter filter(request.options.keys);
  filter.prune(root);
  filter.check_all_found(path);
  return root;
}

[[noreturn]] void fail_needs_import(const std::string& path, std::string_view what) {
  fail<UnsupportedError>("{} is {}; import_data() or `tdstore import` makes a store of it",
                         quote(path), what);
}

Description read_file(const Path& path, const ReadRequest& request) {
  const bool write_through = request.options.write_through;
  const os::File file =
      os::Directory::open(path.parent_path()).open_file(path.filename(), write_through);
  const int64_t size = file.status().size;
  const Bytes bytes =
      file.map(write_through ? os::Access::write : os::Access::copy_on_write, 0, size);
  if (format::looks_like_safetensors({reinterpret_cast<const char*>(bytes.get()), size_t(size)}))
    fail_needs_import(file.path(), "a safetensors file");
  if (format::looks_consolidated({bytes.get(), static_cast<size_t>(size)})) {
    Node root = format::parse_file(
        file.path(), [&] { return format::parse_consolidated(bytes, size, write_through); });
    return {"consolidated", filtered(std::move(root), request, file.path())};
  }
  if (size < 2 || std::memcmp(bytes.get(), "PK", 2) != 0) {
    fail<CorruptError>(
        "{} is neither a .tdz archive nor a whole consolidated file; for a memmap directory, give "
        "the folder",
        quote(file.path()));
  }
  if (write_through)
    fail<UnsupportedError>(
        "{} is an archive, whose checksums an edit would break; unzip it and load the folder",
        quote(file.path()));
  const std::unique_ptr<Archive> archive = archive_source(file);
  const auto is_array = [](const Archive::Item& item) { return item.name.ends_with(".npy"); };
  if (!archive->has_file(format::kMetaFile) && std::ranges::any_of(archive->items(), is_array))
    fail_needs_import(file.path(), "a NumPy archive");
  return {"archive", read_tree(*archive, "", request)};
}

void map_pytree(Source& source, const std::string& folder, Node& group, bool with_data) {
  for (Node& child : group.children) {
    const std::string stem = format::join(folder, child.name);
    if (child.kind == Node::Kind::dict) {
      map_pytree(source, stem, child, with_data);
    } else if (const int64_t bytes = format::byte_size(child.dtype, child.shape); bytes > 0) {
      child.data = source.map(stem + format::kTensorSuffix, bytes, child.dtype, with_data);
    }
  }
}

Foreign read_checkpoint(Source& source, const ReadRequest& request) {
  const auto parse = [&](const char* name, auto parser) {
    return format::parse_file(source.path_of(name),
                              [&] { return parser(source.read(name, format::kMaxJsonBytes)); });
  };
  if (source.has_folder("storage/_storage_shape"))
    fail_needs_import(source.path_of(""), "a checkpoint in TorchRL's flat or nested form");
  if (source.has_file("storage/checkpoint.h5")) {
    fail<UnsupportedError>(
        "{} is a checkpoint in HDF5; load it with TorchRL and dump it with the default "
        "checkpointer",
        quote(source.path_of("")));
  }
  format::StorageMetadata storage = parse(format::kStorageMetadata, format::parse_storage_metadata);
  Foreign foreign{{.kind = "torchrl", .root = {}}};
  Node& root = foreign.description.root;
  if (storage.pytree) {
    root = filtered(std::move(*storage.pytree), request, source.path_of(""));
    map_pytree(source, "storage", root, request.with_data);
  } else {
    root = read_tree(source, "storage", request);
  }
  if (root.shape.empty()) return foreign;  // a compact checkpoint, whose columns differ in length
  format::WriterMetadata writer;
  if (source.has_file(format::kWriterMetadata))
    writer = parse(format::kWriterMetadata, format::parse_writer_metadata);
  const int64_t capacity = root.shape[0];
  const int64_t rows = format::checkpoint_rows(root.shape, storage.elements, writer);
  if (rows > capacity || writer.cursor > capacity) {
    fail<CorruptError>("{} counts more rows than the storage's {}",
                       quote(source.path_of(format::kStorageMetadata)), capacity);
  }
  foreign.description.rows = rows;
  foreign.description.capacity = capacity;
  foreign.cursor = writer.cursor;
  foreign.write_count = writer.write_count;
  if (request.with_priorities && rows > 0 && source.has_file(format::kSumTreeLeaves)) {
    format::CheckpointPriorities& saved =
        foreign.priorities.emplace(parse(format::kSamplerMetadata, format::parse_sampler_metadata));
    saved.slots_per_row = storage.elements / rows;
    saved.leaves = source.map(format::kSumTreeLeaves,
                              format::byte_size(DType::float64, Shape{storage.elements}),
                              DType::float64, true);
  }
  return foreign;
}

Foreign read_directory(const os::Directory& root, const ReadRequest& request) {
  const std::unique_ptr<Source> source = directory_source(root, request.options.write_through);
  if (source->has_file(format::kMetaFile) || source->has_file("meta.pt"))
    return {{"memmap", read_tree(*source, "", request)}};
  if (source->has_file(format::kStorageMetadata)) return read_checkpoint(*source, request);
  throw IoError(
      ENOENT,
      fmt::format(
          "{} is missing, so the folder is not a store, a saved TensorDict or a TorchRL checkpoint",
          quote(root.path_of(format::kMetaFile))));
}

Foreign read_any(const Path& path, const ReadRequest& request) {
  // A save that replaces the tree goes on to delete it, so a read counts only if the tree is still
  // in place afterwards.
  for (;; os::check_interrupt()) {
    const os::Directory root = find_published(path);
    if (!root) {
      if (!os::status(path))
        throw IoError(ENOENT, fmt::format("{} does not exist", quote(path.native())));
      return {read_file(path, request)};
    }
    try {
      Foreign foreign = read_directory(root, request);
      if (root.is_at(root.path())) return foreign;
    } catch (const Error&) {
      if (root.is_at(root.path())) throw;
    }
  }
}

}  // namespace

Foreign read_foreign(const Path& path, const ReadRequest& request) {
  os::before_long_work();
  Foreign foreign = read_any(path, request);
  Description& found = foreign.description;
  if (!found.rows && !found.root.shape.empty()) found.rows = found.root.shape[0];
  return foreign;
}

}  // namespace tdstore::core
