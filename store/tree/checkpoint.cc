#include "store/tree/checkpoint.h"

#include <algorithm>
#include <cstring>

#include "format/file_names.h"
#include "format/limits.h"
#include "format/shape.h"
#include "store/tree/key_filter.h"
#include "store/tree/streamed.h"

namespace tdstore::core {
namespace {

template <class Parser>
auto parse_metadata(Source& files, const char* name, const Parser& parser) {
  return format::parse_file(files.path_of(name),
                            [&] { return parser(files.read(name, format::kMaxJsonBytes)); });
}

void map_pytree(Source& files, const std::string& folder, Node& group, bool with_data) {
  for (Node& child : group.children) {
    const std::string stem = format::join(folder, child.name);
    if (child.kind == Node::Kind::dict) {
      map_pytree(files, stem, child, with_data);
    } else if (const int64_t bytes = format::byte_size(child.dtype, child.shape); bytes > 0) {
      child.data = files.map(stem + format::kTensorSuffix, bytes, child.dtype, with_data);
    }
  }
}

// For the default checkpointer.
SavedStorage read_plain_storage(Source& files, const format::WriterMetadata& writer,
                                const ReadRequest& request) {
  format::StorageMetadata metadata =
      parse_metadata(files, format::kStorageMetadata, format::parse_storage_metadata);
  SavedStorage saved{.root = {}, .cursor = writer.cursor};
  if (metadata.pytree) {
    saved.root = keep_keys(std::move(*metadata.pytree), request.options.keys, files.path_of(""));
    map_pytree(files, format::kStorageFolder, saved.root, request.with_data);
  } else {
    saved.root = read_tree(files, format::kStorageFolder, request);
  }
  const Shape& batch_size = saved.root.shape;
  if (batch_size.empty()) return saved;
  saved.capacity = batch_size[0];
  saved.rows = format::checkpoint_rows(batch_size, metadata.elements, writer);
  if (saved.rows > saved.capacity || writer.cursor > saved.capacity) {
    fail<CorruptError>("{} counts more rows than the storage's {}",
                       quote(files.path_of(format::kStorageMetadata)), saved.capacity);
  }
  if (saved.rows != metadata.elements) saved.environments = batch_size[1];
  return saved;
}

// A TensorDictReplayBuffer adds a key with each row's slot, which means nothing in another order or
// buffer. A plain ReplayBuffer adds none, so there a key of that name is the user's. With
// environments, the slot is the first of a row's numbers.
bool holds_slot_numbers(const Node& column, int64_t rows) {
  if (column.name != format::kSlotKey || column.kind != Node::Kind::tensor ||
      column.dtype != DType::int64 || column.shape.empty() || column.shape[0] < rows)
    return false;
  const int64_t width = format::byte_size(DType::uint8, std::span(column.shape).subspan(1));
  if (width == 0 || rows == 0) return true;
  const int64_t chunk_rows = std::max<int64_t>(4096 / width, 1);
  std::vector<int64_t> chunk(chunk_rows * width);
  for (int64_t first = 0; first < rows; first += chunk_rows) {
    const int64_t count = std::min(chunk_rows, rows - first);
    read_bytes(column.data, 8 * first * width, chunk.data(), 8 * count * width);
    for (int64_t i = 0; i < count; ++i) {
      if (chunk[i * width] != first + i) return false;
    }
  }
  return true;
}

format::CheckpointPriorities read_saved_priorities(Source& files, const SavedStorage& saved) {
  format::CheckpointPriorities priorities =
      parse_metadata(files, format::kSamplerMetadata, format::parse_sampler_metadata);
  priorities.slots_per_row = std::max<int64_t>(saved.environments, 1);
  const Shape slots{saved.rows, priorities.slots_per_row};
  priorities.leaves = files.map(format::kSumTreeLeaves, format::byte_size(DType::float64, slots),
                                DType::float64, true);
  return priorities;
}

}  // namespace

Foreign describe_storage(SavedStorage saved, const format::WriterMetadata& writer,
                         const ReadRequest& request) {
  Foreign found{{"torchrl", std::move(saved.root)}};
  Node& root = found.description.root;
  if (root.shape.empty()) return found;
  found.description.rows = saved.rows;
  found.description.capacity = saved.capacity;
  found.environments = saved.environments;
  if (saved.rows > 0 && saved.rows == saved.capacity)
    found.first_slot = saved.cursor.value_or(0) % saved.rows;
  // Ids are TorchRL's counts of writes, which its older releases did not save.
  found.first_id = std::max(found.first_slot, writer.write_count.value_or(0) - saved.rows);
  if (request.with_data || saved.has_data) {
    const auto is_slots = [&](const Node& child) { return holds_slot_numbers(child, saved.rows); };
    found.had_slot_numbers = std::erase_if(root.children, is_slots) > 0;
  }
  return found;
}

Foreign read_checkpoint(Source& files, const ReadRequest& request) {
  const bool is_compact = files.has_folder("storage/_storage_shape");
  if (is_compact && !request.may_stream)
    fail_needs_import(files.path_of(""), "a checkpoint in TorchRL's flat or nested form");
  const bool is_hdf5 = files.has_file(kHdf5Storage);
  if (is_hdf5 && request.hdf5_storage == nullptr)
    fail_needs_import(files.path_of(""), "a checkpoint in HDF5", "hdf5");
  format::WriterMetadata writer;
  if (files.has_file(format::kWriterMetadata))
    writer = parse_metadata(files, format::kWriterMetadata, format::parse_writer_metadata);
  SavedStorage saved = is_hdf5
                           ? expand_hdf5_storage(*request.hdf5_storage, files.path_of(kHdf5Storage))
                       : is_compact ? read_compact_storage(files)
                                    : read_plain_storage(files, writer, request);
  if (!saved.root.shape.empty() && saved.root.kind != Node::Kind::dict && !request.may_stream)
    fail_needs_import(files.path_of(""), "a checkpoint of a lazy stack");
  std::optional<format::CheckpointPriorities> priorities;
  if (request.with_priorities && saved.rows > 0 && files.has_file(format::kSumTreeLeaves))
    priorities = read_saved_priorities(files, saved);
  Foreign found = describe_storage(std::move(saved), writer, request);
  found.priorities = std::move(priorities);
  return found;
}

}  // namespace tdstore::core
