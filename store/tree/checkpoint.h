// The folder that TorchRL's ReplayBuffer.dumps() writes. Opening, importing and inspecting all read
// it here, so they agree about its keys, rows, ids and priorities.
#pragma once

#include "store/tree/tree_reader.h"

namespace tdstore::core {

// `files` is the checkpoint's folder. The tensors come in slot order.
Foreign read_checkpoint(Source& files, const ReadRequest& request);

// What a checkpointer saved of a buffer's storage.
struct SavedStorage {
  Node root;                        // the tensors, in slot order
  int64_t rows = 0;                 // that have been written
  int64_t capacity = 0;             // in rows
  std::optional<int64_t> cursor{};  // the slot that would be written next
  int64_t environments = 0;         // as in Foreign
  bool has_data = false;            // even if the request was for none
};

Foreign describe_storage(SavedStorage saved, const format::WriterMetadata& writer,
                         const ReadRequest& request);

// For the flat and nested checkpointers. Its tensors are streamed.
SavedStorage read_compact_storage(Source& files);
// For the HDF5 checkpointer, whose episodes, one after another, are the `flat` form.
inline constexpr const char* kHdf5Storage = "storage/checkpoint.h5";
SavedStorage expand_hdf5_storage(Node flat, const std::string& path);

}  // namespace tdstore::core
