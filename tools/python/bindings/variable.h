// Ragged and value columns, as Python objects. All need the GIL.
#pragma once

#include "tdstore/core/batch.h"
#include "tools/python/bindings/tensors.h"

namespace tdstore::python {

// `packed` is for tdstore.ray, which names it by tdstore._variable.PACKED.
enum class RaggedAs : uint8_t { jagged, padded, lazy, packed };

// Throws ArgumentError.
RaggedAs to_ragged_as(nb::handle name);

// Entry `index` of the batch, whose pieces have the batch size `shape`. A ragged one may be a
// stand-in, until stack_lazily(). `known_offsets` is a dict that the batch's keys share, since
// torch combines jagged tensors only if they have the very same tensor of offsets.
nb::object make_variable(core::Batch& batch, size_t index, const Shape& shape, RaggedAs ragged_as,
                         nb::handle known_offsets);
// What a read gives for `packed`. bind_shards.cc has it, and describes the columns.
nb::list to_columns(core::Batch batch);
nb::object stack_lazily(nb::handle tensordict);

}  // namespace tdstore::python
