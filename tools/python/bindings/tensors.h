// The bytes of the caller's tensors and arrays, without a copy. All need the GIL.
#pragma once

#include <optional>
#include <span>

#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/library.h"

namespace tdstore::python {

// Borrowed from `owner`.
struct Dense {
  DType dtype;
  std::span<const int64_t> shape;
  const void* data;
  nb::object owner;
};

// Empty unless `value` is a tensor or array that is on the CPU, contiguous, and means just its
// bytes. tdstore._dense makes such an array of any other.
std::optional<Dense> as_dense(nb::handle value);

}  // namespace tdstore::python
