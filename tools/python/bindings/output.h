// The one place where results become Python objects: tensors and TensorDicts, or NumPy arrays and
// dicts. A binding that returns through its handle's Output serves both. All need the GIL.
#pragma once

#include <span>
#include <vector>

#include "tdstore/core/batch.h"
#include "tools/python/bindings/library.h"

namespace tdstore::python {

// `packed` is for tdstore.ray, which names it by tdstore._forms.PACKED.
enum class RaggedAs : uint8_t { jagged, padded, lazy, packed };

// Throws ArgumentError.
RaggedAs to_ragged_as(nb::handle name);

class Output {
 public:
  // From the `output` of tdstore.open. Throws ArgumentError.
  explicit Output(nb::handle name);
  static Output numpy() { return Output(false); }

  bool is_torch() const { return is_torch_; }
  const char* name() const { return is_torch_ ? "torch" : "numpy"; }
  // The module that makes the uncommon objects. Each output's has the same functions.
  const LazyModule& helper() const;
  // Imports what the results need. A call that changes something does this first, so that a missing
  // library cannot fail it afterwards.
  void prepare() const { helper().module(); }

  // With `as_row`, the batch has one row and loses that dimension.
  nb::object batch(core::Batch batch, bool as_row = false,
                   RaggedAs ragged_as = RaggedAs::jagged) const;
  nb::object tree(core::Node node) const;

  // These keep the memory, and copy nothing.
  nb::object array(DType dtype, std::span<const int64_t> shape, core::Bytes data) const;
  template <class T>
  nb::object array(DType dtype, const Shape& shape, std::vector<T> values) const {
    const auto owner = std::make_shared<std::vector<T>>(std::move(values));
    return array(dtype, shape, {owner, reinterpret_cast<std::byte*>(owner->data())});
  }

  // What group() takes, which may serve several groups.
  nb::object batch_size(std::span<const int64_t> shape) const;
  // Keeps the dict `entries`, and trusts that they have this batch size.
  nb::object group(nb::handle entries, nb::handle batch_size) const;

 private:
  explicit Output(bool is_torch) : is_torch_(is_torch) {}

  bool is_torch_;
};

// A dtype that NumPy lacks travels as the unsigned integers of its size.
bool is_numpys_own(DType dtype);
DType unsigned_of_size(DType dtype);

// What a read gives for RaggedAs::packed. bind_shards.cc has it.
nb::object to_packed(core::Batch batch);

}  // namespace tdstore::python
