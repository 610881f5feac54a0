// Ragged and value columns, as Python objects. All need the GIL.
#pragma once

#include "tdstore/core/batch.h"
#include "tools/python/bindings/tensors.h"

namespace tdstore::python {

enum class RaggedAs : uint8_t { jagged, padded, lazy };

// Throws ArgumentError.
RaggedAs to_ragged_as(nb::handle name);

// Entry `index` of the batch, whose pieces have the batch size `shape`. A ragged one may be a
// stand-in, until stack_lazily().
nb::object make_variable(core::Batch& batch, size_t index, const Shape& shape, RaggedAs ragged_as);
nb::object stack_lazily(nb::handle tensordict);

}  // namespace tdstore::python
