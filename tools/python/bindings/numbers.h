// Ids, streams and priorities, in whatever form the caller has them. All need the GIL.
#pragma once

#include <cstring>
#include <vector>

#include "format/shape.h"
#include "store/schema/ids.h"
#include "tools/python/bindings/tensors.h"

namespace tdstore::python {

// By way of tdstore._convert.numbers, which raises ArgumentError for what is not such numbers.
inline Dense convert_numbers(nb::handle given, const char* name, DType dtype) {
  return as_dense(Library::get().convert.call("numbers", given, name, dtype_name(dtype).data()))
      .value();
}

// Copied, so that no other thread can change them between the engine's check and its use.
template <class T>
struct Numbers {
  Numbers(nb::handle given, const char* name) {
    constexpr DType kType = std::is_integral_v<T> ? DType::int64 : DType::float64;
    if (T value{}; PyBool_Check(given.ptr()) == 0 && nb::try_cast(given, value, false)) {
      values = {value};
      return;
    }
    std::optional<Dense> dense = as_dense(given);
    if (dense && dense->dtype == DType::float32 && kType == DType::float64) {
      take<float>(*dense);
      return;
    }
    if (!dense || dense->dtype != kType) dense = convert_numbers(given, name, kType);
    take<T>(*dense);
  }

  Shape shape;
  std::vector<T> values;

 private:
  template <class From>
  void take(const Dense& dense) {
    shape.assign(dense.shape.begin(), dense.shape.end());
    values.resize(format::byte_size(DType::uint8, shape));
    for (size_t i = 0; i < values.size(); ++i) {
      From value;  // NumPy arrays can be misaligned
      std::memcpy(&value, static_cast<const std::byte*>(dense.data) + i * sizeof(From),
                  sizeof(From));
      values[i] = static_cast<T>(value);
    }
  }
};

struct Ids : Numbers<int64_t> {
  using Numbers::Numbers;
  core::GivenIds given() const { return {values, shape}; }
};

}  // namespace tdstore::python
