// Tensors whose bytes must be inflated or rearranged as they are read, and so cannot be mapped.
#pragma once

#include "store/tree/source.h"

namespace tdstore::core {

// Stands in a tensor's `data`. The pointer is null, so only read_bytes can use it. Every read must
// cover whole items of the tensor's first dimension.
Bytes streamed(Archive::Reader reader);

// Copies from mapped or streamed data alike.
void read_bytes(const Bytes& data, int64_t offset, void* out, int64_t bytes);

// The archive's files, of which the compressed tensors are streamed and not inflated into memory.
// Read its tree without `with_data`: the tensors get their data all the same.
std::unique_ptr<Source> streaming_source(std::shared_ptr<Archive> archive);

}  // namespace tdstore::core
