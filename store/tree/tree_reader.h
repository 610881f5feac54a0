// Reading what stock tensordict and TorchRL write. Stores are read by their engine instead.
#pragma once

#include "format/torchrl_checkpoint.h"
#include "store/tree/description.h"
#include "store/tree/source.h"

namespace tdstore::core {

struct ReadRequest {
  LoadOptions options{};
  bool with_data = true;
  bool with_pickles = false;  // the bytes of pickled entries
  bool with_priorities = false;
};

// A memmap tree whose root is `folder`.
Node read_tree(Source& source, const std::string& folder, const ReadRequest& request);

// A memmap directory, an archive, a consolidated file or a TorchRL checkpoint. Entries that cannot
// be read are included, so that a caller can list them or refuse them by key.
struct Foreign {
  Description description;
  // For a checkpoint: the slot that would be written next, and the rows ever written.
  std::optional<int64_t> cursor{};
  std::optional<int64_t> write_count{};
  std::optional<format::CheckpointPriorities> priorities{};
};
Foreign read_foreign(const Path& path, const ReadRequest& request);

}  // namespace tdstore::core
