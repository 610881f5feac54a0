// Between LibTorch's tensors and the engine's lists of ids.
#pragma once

#include <ATen/ops/empty.h>

#include <algorithm>
#include <vector>

#include "format/text.h"
#include "store/schema/ids.h"
#include "tdstore/store.h"

namespace tdstore {

// Ids or positions, on the CPU and as int64.
class Ids {
 public:
  Ids(const at::Tensor& tensor, std::string_view name) : name_(name), shape_(tensor.sizes().vec()) {
    if (!at::isIntegralType(tensor.scalar_type(), false)) {
      fail<ArgumentError>("{} must be integers, not {}", name,
                          c10::getDtypeNames(tensor.scalar_type()).first);
    }
    const at::Tensor plain = tensor.to(at::kCPU, at::kLong).contiguous();
    values_.assign(plain.const_data_ptr<int64_t>(),
                   plain.const_data_ptr<int64_t>() + plain.numel());
  }

  const std::vector<int64_t>& values() const { return values_; }
  core::GivenIds given() const { return {values_, shape_}; }
  std::vector<int64_t> one_per_row(const core::Store& store) const {
    return core::one_id_per_row(given(), name_,
                                [&] { return core::row_batch_size(store.schema()); });
  }

 private:
  std::string_view name_;
  Shape shape_;
  std::vector<int64_t> values_;
};

template <class T>
at::Tensor tensor_of(const std::vector<T>& values) {
  at::Tensor tensor = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(values, tensor.mutable_data_ptr<T>());
  return tensor;
}

inline at::Tensor mask_of(const std::vector<bool>& flags, at::IntArrayRef shape) {
  at::Tensor mask = at::empty(shape, at::kBool);
  std::ranges::copy(flags, mask.mutable_data_ptr<bool>());
  return mask;
}

}  // namespace tdstore
