#include "tools/python/bindings/output.h"

#include <algorithm>
#include <array>
#include <boost/container/small_vector.hpp>
#include <string>

#include "format/text.h"

namespace tdstore::python {
namespace {

constinit const LazyModule kTorchOutput("tdstore._torch.output");
constinit const LazyModule kNumpyOutput("tdstore._numpy_output");

bool is_text(nb::handle given, const char* choice) {
  return PyUnicode_Check(given.ptr()) != 0 &&
         PyUnicode_CompareWithASCIIString(given.ptr(), choice) == 0;
}

// Both libraries take a null pointer for a request to allocate.
void* address_of(const core::Bytes& data) {
  alignas(64) static std::byte no_elements;
  return data ? data.get() : &no_elements;
}

// The two functions of NumPy's C API that wrap memory, so that the build needs no NumPy. Their
// places in its table are the same in NumPy 1 and 2.
struct ArrayApi {
  static constexpr size_t kAbiVersion = 0, kNewFromDescr = 94, kSetBaseObject = 282;
  static constexpr unsigned kNewestAbi = 2;
  static constexpr int kWriteable = 0x400;

  // Null functions, if tdstore._dtypes finds no table or the ABI is a later one.
  static ArrayApi find() {
    const nb::object capsule = Library::get().dtypes.call("array_api");
    if (capsule.is_none()) return {};
    auto* const* table = static_cast<void**>(PyCapsule_GetPointer(capsule.ptr(), nullptr));
    if (table == nullptr) throw nb::python_error();
    if (reinterpret_cast<unsigned (*)()>(table[kAbiVersion])() >> 24 > kNewestAbi) return {};
    return {reinterpret_cast<decltype(new_from_descr)>(table[kNewFromDescr]),
            reinterpret_cast<decltype(set_base_object)>(table[kSetBaseObject])};
  }

  // Each takes over the reference to its second argument.
  PyObject* (*new_from_descr)(PyObject* type, PyObject* dtype, int rank, const int64_t* shape,
                              const int64_t* strides, void* data, int flags, PyObject*) = nullptr;
  int (*set_base_object)(PyObject* array, PyObject* base) = nullptr;
};

nb::handle numpy_dtype(DType dtype) {
  static std::array<PyObject*, 256> known{};  // guarded by the GIL
  PyObject*& found = known.at(static_cast<size_t>(dtype));
  if (found == nullptr)
    found = Library::get().dtypes.call("numpy_dtype", dtype_name(dtype).data()).release().ptr();
  return found;
}

nb::tuple to_tuple(std::span<const int64_t> shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

nb::object make_array(DType dtype, std::span<const int64_t> shape, core::Bytes data) {
  static std::optional<ArrayApi> api;  // guarded by the GIL
  if (!api) api = ArrayApi::find();
  const Library& library = Library::get();
  const nb::handle type = numpy_dtype(dtype);
  void* const address = address_of(data);
  nb::capsule owner(new core::Bytes(std::move(data)),
                    [](void* kept) noexcept { delete static_cast<core::Bytes*>(kept); });
  if (api->new_from_descr == nullptr) {
    return library.dtypes.call("array_at", reinterpret_cast<uintptr_t>(address), to_tuple(shape),
                               type, owner);
  }
  nb::object array = nb::steal(api->new_from_descr(
      library.ndarray.ptr(), type.inc_ref().ptr(), static_cast<int>(shape.size()), shape.data(),
      nullptr, address, ArrayApi::kWriteable, nullptr));
  if (!array.is_valid() || api->set_base_object(array.ptr(), owner.release().ptr()) != 0)
    throw nb::python_error();
  return array;
}

struct Exported {
  dlpack::ManagedTensor managed{};
  core::Bytes data;
  boost::container::small_vector<int64_t, 8> shape_and_strides;
};

nb::object exchange_tensor(const dlpack::ExchangeApi& exchange, DType dtype,
                           std::span<const int64_t> shape, core::Bytes data) {
  auto* exported =
      new Exported{.data = std::move(data), .shape_and_strides = {shape.begin(), shape.end()}};
  const size_t rank = shape.size();
  auto& sizes = exported->shape_and_strides;
  sizes.resize(2 * rank, 1);
  for (size_t i = rank; i > 1; --i)
    sizes[rank + i - 2] = sizes[rank + i - 1] * std::max<int64_t>(shape[i - 1], 1);
  exported->managed = {
      .major_version = dlpack::kMajorVersion,
      .context = exported,
      .deleter = [](dlpack::ManagedTensor* self) { delete static_cast<Exported*>(self->context); },
      .tensor = {address_of(exported->data), dlpack::kCpu, 0, static_cast<int32_t>(rank),
                 dlpack::type_of(dtype), sizes.data(), sizes.data() + rank, 0}};
  void* object = nullptr;
  if (exchange.import_managed(&exported->managed, &object) != 0) throw nb::python_error();
  return nb::steal(static_cast<PyObject*>(object));
}

nb::object make_tensor(DType dtype, std::span<const int64_t> shape, core::Bytes data) {
  const Torch& torch = Torch::get();
  const bool has_exchange = torch.exchange != nullptr;
  const DType carrier = (has_exchange ? dlpack::has_code(dtype) : is_numpys_own(dtype))
                            ? dtype
                            : unsigned_of_size(dtype);
  nb::object tensor = has_exchange
                          ? exchange_tensor(*torch.exchange, carrier, shape, std::move(data))
                          : run_python([&] {
                              return torch.from_numpy(make_array(carrier, shape, std::move(data)));
                            });
  if (carrier == dtype) return tensor;
  return run_python(
      [&] { return tensor.attr("view")(kTorchOutput.call("dtype", dtype_name(dtype).data())); });
}

nb::object make_tensordict(nb::handle entries, nb::handle batch_size) {
  const TensorDicts& library = TensorDicts::get();
  if (!library.attributes)
    return run_python([&] { return library.unchecked(entries, batch_size); });
  nb::object made = nb::steal(
      PyType_GenericNew(reinterpret_cast<PyTypeObject*>(library.type.ptr()), nullptr, nullptr));
  if (!made.is_valid()) throw nb::python_error();
  const auto set = [&](nb::handle name, nb::handle value) {
    if (PyObject_GenericSetAttr(made.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
  };
  set(library.attributes->entries, entries);
  set(library.attributes->batch_size, batch_size);
  for (const auto [name, value] : library.attributes->others) set(name, value);
  return made;
}

}  // namespace

bool is_numpys_own(DType dtype) {
  return dtype <= DType::complex128 && dtype != DType::bfloat16 && dtype != DType::complex32;
}

DType unsigned_of_size(DType dtype) {
  const int64_t size = dtype_size(dtype);
  return size == 1 ? DType::uint8 : size == 2 ? DType::uint16 : DType::uint32;
}

RaggedAs to_ragged_as(nb::handle name) {
  if (is_text(name, "jagged")) return RaggedAs::jagged;
  if (is_text(name, "padded")) return RaggedAs::padded;
  if (is_text(name, "lazy")) return RaggedAs::lazy;
  if (name.is(Library::get().forms.attr("PACKED"))) return RaggedAs::packed;
  fail<ArgumentError>("ragged_as must be 'jagged', 'padded' or 'lazy', not {:.80}",
                      nb::repr(name).c_str());
}

Output::Output(nb::handle name) : is_torch_(is_text(name, "torch")) {
  if (!is_torch_ && !is_text(name, "numpy")) {
    fail<ArgumentError>("output must be 'torch' or 'numpy', which JAX also takes, not {:.80}",
                        nb::repr(name).c_str());
  }
}

const LazyModule& Output::helper() const { return is_torch_ ? kTorchOutput : kNumpyOutput; }

nb::object Output::array(DType dtype, std::span<const int64_t> shape, core::Bytes data) const {
  return (is_torch_ ? make_tensor : make_array)(dtype, shape, std::move(data));
}

nb::object Output::batch_size(std::span<const int64_t> shape) const {
  return is_torch_ ? Torch::get().size_type(to_tuple(shape)) : nb::none();
}

nb::object Output::group(nb::handle entries, nb::handle batch_size) const {
  return is_torch_ ? make_tensordict(entries, batch_size) : nb::borrow(entries);
}

}  // namespace tdstore::python
