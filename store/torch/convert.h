// Between LibTorch's tensors and the engine's bytes.
#pragma once

#include <vector>

#include "tdstore/store.h"

namespace tdstore {

// Borrows the tensors of a TensorDict, or holds dense CPU copies of those that need one.
class Input {
 public:
  explicit Input(const TensorDict& td);
  core::Fields fields() const { return fields_; }

 private:
  void add(const TensorDict& given, std::string_view name, int32_t parent);
  void add_pieces(const Value& value, std::string_view name, int32_t parent);

  std::vector<core::Field> fields_;
  std::vector<at::Tensor> tensors_;
  std::vector<TensorDict> stacked_;  // copies of lazy stacks
  std::vector<core::Node> pieces_;   // of ragged and non-tensor entries
};

// Any entry, or a whole TensorDict. `key` is for messages.
//
// The `shape` of a ragged or non-tensor node is its batch size, of any rank, and its components or
// values are in C order. A ragged node becomes views of its data. Jagged ones become ragged.
core::Node to_node(const Value& value, const Key& key = {});
Value value_from_node(const core::Node& node, const Key& key = {});
TensorDict from_node(const core::Node& node, const Key& key = {});

// Non-tensor values as a store has them: a ragged node of one tagged piece for each.
core::Node to_pieces(const NonTensor& values, const Key& key);
NonTensor from_pieces(const core::Node& pieces, const Key& key);

// With `as_row`, the batch has one row and loses that dimension.
TensorDict from_batch(const core::Batch& batch, bool as_row = false);

// Gives the engine's warnings to LibTorch's handler.
inline void pass_on(const std::vector<std::string>& warnings) {
  for (const std::string& message : warnings) TORCH_WARN(message);
}

// Empty for a tensor that the format cannot hold.
std::optional<DType> storable_dtype(const at::Tensor& tensor);
// On the CPU, contiguous, and with no lazy negation or the like.
bool means_its_bytes(const at::Tensor& tensor);
// Why dense() cannot copy it, or else empty.
std::string_view size_fault(const at::Tensor& tensor);
// The tensor itself if it means its bytes, and otherwise a copy that does.
at::Tensor dense(const at::Tensor& tensor);
at::Tensor wrap(DType dtype, at::IntArrayRef shape, const core::Bytes& data);

}  // namespace tdstore
