// Files that hold a flat list of named arrays. Their names spell keys as the command line does.
#pragma once

#include "store/tree/tree_reader.h"

namespace tdstore::core {

// `file` is the whole file, of `size` bytes. The tensors are views of it.
Foreign read_safetensors(const Bytes& file, int64_t size, const std::string& path);

// Whether the archive is NumPy's, and not a .tdz. Throws UnsupportedError if it is neither.
bool is_npz(const Archive& archive);
// The tensors are streamed.
Foreign read_npz(const std::shared_ptr<Archive>& archive);

}  // namespace tdstore::core
