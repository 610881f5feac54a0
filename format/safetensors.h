// A safetensors file: the length of a JSON header, the header, and the tensors back to back.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tdstore/core/tree.h"

namespace tdstore::format {

struct Safetensors {
  struct Tensor {
    std::string name;
    DType dtype = DType::uint8;
    Shape shape{};
    int64_t offset = 0;          // in the file
    std::string unknown_type{};  // its name in the header, if it has no DType
  };
  std::vector<Tensor> tensors;
  std::map<std::string, std::string> metadata{};
};

// The format has no magic number.
bool looks_like_safetensors(std::string_view file);
// Checks that the tensors fill the file exactly.
Safetensors parse_safetensors(std::string_view file);

// The metadata in which tensordict.to_safetensors() keeps the nesting, the batch sizes and the
// non-tensor values.
inline constexpr const char* kTensorDictMetadata = "tensordict";
// `tensor_named` gives each tensor's node. None if the text is something else of the same name.
std::optional<core::Node> parse_tensordict_metadata(
    std::string_view text, const std::function<core::Node(const std::string&)>& tensor_named);

// Why the format cannot hold this tensor, or nothing if it can.
std::string safetensors_objection(const Safetensors::Tensor& tensor);
// Sets each offset, and returns the bytes that come before the first tensor.
std::string write_safetensors_header(std::vector<Safetensors::Tensor>& tensors);

}  // namespace tdstore::format
