// Reading what other programs write. Stores are read by their engine instead.
#pragma once

#include "format/torchrl_checkpoint.h"
#include "store/tree/description.h"
#include "store/tree/source.h"
#include "tdstore/error.h"

namespace tdstore::core {

struct ReadRequest {
  LoadOptions options{};
  bool with_data = true;
  bool with_pickles = false;  // the bytes of pickled entries
  bool with_priorities = false;
  // The caller reads tensors through read_bytes() of streamed.h. That admits the formats that
  // cannot be mapped as a store, for which `options.keys` is only a hint.
  bool may_stream = false;
  // The flat form of a TorchRL storage that is in HDF5, which the caller has read by other means.
  const Node* hdf5_storage = nullptr;
};

// A memmap tree whose root is `folder`.
Node read_tree(Source& source, const std::string& folder, const ReadRequest& request);

// Anything that is not a store. Entries that cannot be read are included, so that a caller can list
// them or refuse them by key.
struct Foreign {
  Description description;
  Attrs attrs{};  // the metadata of a safetensors file
  // Set for a store that has lost its .tdstore/, and then also among the description's warnings.
  std::optional<std::string> partial_copy_warning{};

  // The rest is for a checkpoint, whose tensors are a ring in slot order.
  int64_t first_slot = 0;  // of the oldest row
  int64_t first_id = 0;    // of the oldest row; above zero if earlier rows were overwritten
  // Above zero if each row is one step of that many environments, as with TorchRL's ndim=2.
  int64_t environments = 0;
  std::optional<format::CheckpointPriorities> priorities{};
  bool had_slot_numbers = false;  // under format::kSlotKey, which has been left out
};
// The one place that tells the formats apart.
Foreign read_foreign(const Path& path, const ReadRequest& request);

// Whether the folder's meta.json is one that a store wrote.
bool has_store_marker(const os::Directory& root);

// For data that only a conversion reads.
struct NeedsImport : UnsupportedError {
  NeedsImport(const std::string& message, std::string_view name)
      : UnsupportedError(message), format(name) {}
  std::string_view format;  // such as "hdf5"; empty if `may_stream` is enough
};
// `what` describes the data.
[[noreturn]] void fail_needs_import(const std::string& path, std::string_view what,
                                    const char* format = "");

}  // namespace tdstore::core
