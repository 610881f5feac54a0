#include "tools/python/bindings/tensors.h"

#include <algorithm>
#include <array>

namespace tdstore::python {
namespace {

bool is_contiguous(const dlpack::Tensor& tensor) {
  int64_t expected = 1;
  bool holds = true;
  for (int32_t i = tensor.rank - 1; i >= 0 && tensor.strides != nullptr; --i) {
    holds &= tensor.shape[i] == 1 || tensor.strides[i] == expected;
    expected *= tensor.shape[i];
  }
  return holds || expected == 0;
}

// Returns what keeps the description valid, or null if torch cannot give one.
nb::object describe(nb::handle value, const Torch& torch, dlpack::Tensor& tensor) {
  if (torch.exchange != nullptr)
    return torch.exchange->describe(value.ptr(), &tensor) == 0 ? nb::borrow(value) : nb::object();
  nb::object capsule = nb::steal(run_python(
      [&] { return PyObject_CallFunctionObjArgs(torch.to_dlpack.ptr(), value.ptr(), nullptr); }));
  const void* found =
      capsule.is_valid() ? PyCapsule_GetPointer(capsule.ptr(), "dltensor") : nullptr;
  if (found == nullptr) return {};
  tensor = *static_cast<const dlpack::Tensor*>(found);
  return capsule;
}

std::optional<Dense> from_torch(nb::handle value, const Torch& torch, const Library& library) {
  dlpack::Tensor tensor{};
  nb::object owner = describe(value, torch, tensor);
  if (!owner.is_valid()) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dlpack::dtype_of(tensor.type);
  if (!dtype || tensor.device_type != dlpack::kCpu || !is_contiguous(tensor)) return std::nullopt;
  const std::span<const int64_t> shape(tensor.shape, tensor.rank);
  if (tensor.data == nullptr && std::ranges::find(shape, 0) == shape.end()) return std::nullopt;
  // Torch exports its placeholder dtypes, such as int4, as whole bytes.
  if (dtype == DType::int8 || dtype == DType::uint8) {
    if (!value.attr(library.dtype_name).is(torch.byte_dtypes[dtype == DType::int8 ? 0 : 1]))
      return std::nullopt;
  }
  // DLPack drops torch's lazy negation and conjugation, which come from complex tensors' views.
  const auto is_set = [&](const nb::str& flag) { return value.attr(flag)().ptr() == Py_True; };
  const bool is_complex = tensor.type.code == dlpack::kComplex;
  if ((is_complex || tensor.type.code == dlpack::kFloat) && is_set(library.is_neg_name))
    return std::nullopt;
  if (is_complex && is_set(library.is_conj_name)) return std::nullopt;
  return Dense{*dtype, shape, static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
               std::move(owner)};
}

// What NumPy's __array_struct__ points to. The stable ABI of Python 3.10 has no buffer protocol.
struct ArrayStruct {
  static constexpr int kPlain = 0x1 | 0x100 | 0x200;  // in C order, aligned, and not byte-swapped

  int two;
  int rank;
  char kind;
  int item_size;
  int flags;
  const int64_t* shape;
  const int64_t* strides;
  const void* data;
};

bool is_plain(nb::handle value, const ArrayStruct& array) {
  if (array.kind != 'V') return (array.flags & ArrayStruct::kPlain) == ArrayStruct::kPlain;
  const nb::object flags = value.attr("flags");  // NumPy leaves a record's out of the struct
  return nb::cast<bool>(flags.attr("c_contiguous")) && nb::cast<bool>(flags.attr("aligned")) &&
         nb::cast<bool>(value.attr("dtype").attr("isnative"));
}

std::optional<DType> dtype_of(nb::handle value, const ArrayStruct& array, const Library& library) {
  constexpr auto kCodeOfKind =
      std::to_array<uint8_t>({dlpack::kFloat, dlpack::kInt, dlpack::kUInt, dlpack::kBool});
  const size_t kind = std::string_view("fiub").find(array.kind);
  // The kind and size do not tell narrow floats apart, since ml_dtypes adds several.
  if (kind != std::string_view::npos && array.item_size <= 8 && (kind > 0 || array.item_size > 2))
    return dlpack::dtype_of({kCodeOfKind[kind], static_cast<uint8_t>(array.item_size * 8), 1});
  const nb::object name = library.dtypes.call("stored_name", value.attr(library.dtype_name));
  return name.is_none() ? std::nullopt : parse_dtype(name_of(name));
}

std::optional<Dense> from_numpy(nb::handle value, bool is_scalar, const Library& library) {
  nb::object capsule = nb::steal(PyObject_GetAttr(value.ptr(), library.array_struct_name.ptr()));
  const auto* array = static_cast<const ArrayStruct*>(
      capsule.is_valid() ? PyCapsule_GetPointer(capsule.ptr(), nullptr) : nullptr);
  if (array == nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  if ((is_scalar && array->rank != 0) || !is_plain(value, *array)) return std::nullopt;
  const std::optional<DType> dtype = dtype_of(value, *array, library);
  if (!dtype) return std::nullopt;
  return Dense{
      *dtype, {array->shape, static_cast<size_t>(array->rank)}, array->data, std::move(capsule)};
}

}  // namespace

std::optional<Dense> as_dense(nb::handle value) {
  const Library& library = Library::get();
  const nb::handle type = value.type();
  if (type.is(library.ndarray)) return from_numpy(value, false, library);
  if (const Torch* torch = Torch::if_imported()) {
    for (const nb::handle plain : torch->plain_types) {
      if (type.is(plain)) return from_torch(value, *torch, library);
    }
    const TensorDicts* tensordicts = TensorDicts::if_imported();
    if (tensordicts != nullptr && type.is(tensordicts->mapped_tensor_type))
      return from_torch(value, *torch, library);
  }
  if (PyObject_IsInstance(value.ptr(), library.numpy_scalar_types.ptr()) == 1)
    return from_numpy(value, true, library);
  return std::nullopt;
}

}  // namespace tdstore::python
