// What a TensorDict holds besides tensors and other TensorDicts: one value, or one tensor of its
// own shape, for each element of the batch. Like at::Tensor they are handles, and a view of a
// TensorDict shares their elements. Elements are counted in C order.
#pragma once

#include <ATen/core/Tensor.h>

#include <any>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/error.h"
#include "tdstore/options.h"

namespace tdstore {

// What NonTensor and Ragged share. Threads may use them as they may a TensorDict.
class Elements {
 public:
  at::IntArrayRef batch_size() const { return places_.sizes(); }
  int64_t numel() const { return places_.numel(); }

 private:
  friend struct ElementsAccess;
  struct Cells;
  Elements(at::Tensor places, std::shared_ptr<Cells> cells)
      : places_(std::move(places)), cells_(std::move(cells)) {}

  at::Tensor places_;
  std::shared_ptr<Cells> cells_;
};

// A list, an object or an integer of more than 64 bits, as it is saved and loaded.
struct JsonText {
  bool operator==(const JsonText&) const = default;
  std::string text;
};

// Python's bytes, which a store can hold and a save cannot.
using ByteString = std::vector<std::byte>;

// Values of any copyable type. Those that can be stored and compared are std::string, bool,
// int64_t, double, JsonText, ByteString, and an empty std::any for None. A C string, a string_view,
// a float, and any other integer that fits are kept as the nearest of those.
class NonTensor : public Elements {
 public:
  // The same value for every element.
  explicit NonTensor(std::any value, const Shape& batch_size = {});
  // The default batch size has one dimension.
  static NonTensor from_list(std::vector<std::any> values,
                             const std::optional<Shape>& batch_size = {});

  // Throws OutOfRangeError, and `as` SchemaError for a value of another type.
  std::any operator[](int64_t element) const;
  template <class T>
  T as(int64_t element = 0) const {
    return std::any_cast<T>(of_type(element, typeid(T)));
  }
  std::vector<std::any> tolist() const;

 private:
  friend struct ElementsAccess;
  explicit NonTensor(Elements elements) : Elements(std::move(elements)) {}
  std::any of_type(int64_t element, const std::type_info& type) const;
};

// Tensors that share a dtype, a device and a number of dimensions, but not their sizes.
class Ragged : public Elements {
 public:
  // Without a copy. It needs one component or more.
  explicit Ragged(const std::vector<at::Tensor>& components,
                  const std::optional<Shape>& batch_size = {});

  at::ScalarType scalar_type() const;
  // Views. Throws OutOfRangeError.
  at::Tensor operator[](int64_t element) const;
  std::vector<at::Tensor> components() const;
  // A copy, whose shape is the batch size and then the largest size in each dimension.
  at::Tensor padded(const at::Scalar& padding = 0) const;
  // True where padded() is not padding.
  at::Tensor mask() const;

 private:
  friend struct ElementsAccess;
  explicit Ragged(Elements elements) : Elements(std::move(elements)) {}
};

}  // namespace tdstore
