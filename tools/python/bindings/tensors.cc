#include "tools/python/bindings/tensors.h"

#include <algorithm>
#include <array>
#include <boost/container/small_vector.hpp>

#include "format/text.h"

namespace tdstore::python {
namespace {

// In the order of DType. DLPack has no code for the rest, which travel as unsigned integers.
constexpr auto kCodes = std::to_array<uint8_t>(
    {dlpack::kBool,         dlpack::kUInt,           dlpack::kInt,        dlpack::kUInt,
     dlpack::kInt,          dlpack::kUInt,           dlpack::kInt,        dlpack::kUInt,
     dlpack::kInt,          dlpack::kFloat,          dlpack::kBfloat,     dlpack::kFloat,
     dlpack::kFloat,        dlpack::kComplex,        dlpack::kComplex,    dlpack::kComplex,
     dlpack::kFloat8E4m3fn, dlpack::kFloat8E4m3fnuz, dlpack::kFloat8E5m2, dlpack::kFloat8E5m2fnuz,
     dlpack::kFloat8E8m0fnu});
static_assert(kCodes.size() == static_cast<size_t>(DType::float8_e8m0fnu) + 1);

bool has_code(DType dtype) { return static_cast<size_t>(dtype) < kCodes.size(); }

dlpack::Type type_of(DType dtype) {
  return {has_code(dtype) ? kCodes[static_cast<size_t>(dtype)] : uint8_t{dlpack::kUInt},
          static_cast<uint8_t>(dtype_size(dtype) * 8), 1};
}

std::optional<DType> dtype_of(dlpack::Type type) {
  for (size_t i = 0; i < kCodes.size(); ++i) {
    if (kCodes[i] == type.code && type_of(static_cast<DType>(i)) == type)
      return static_cast<DType>(i);
  }
  return std::nullopt;
}

bool is_contiguous(const dlpack::Tensor& tensor) {
  int64_t expected = 1;
  bool holds = true;
  for (int32_t i = tensor.rank - 1; i >= 0 && tensor.strides != nullptr; --i) {
    holds &= tensor.shape[i] == 1 || tensor.strides[i] == expected;
    expected *= tensor.shape[i];
  }
  return holds || expected == 0;
}

std::optional<Dense> from_torch(nb::handle value, const Library& library) {
  dlpack::Tensor tensor{};
  if (library.exchange->describe(value.ptr(), &tensor) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::optional<DType> dtype = dtype_of(tensor.type);
  if (!dtype || tensor.device_type != dlpack::kCpu || !is_contiguous(tensor)) return std::nullopt;
  const std::span<const int64_t> shape(tensor.shape, tensor.rank);
  if (tensor.data == nullptr && std::ranges::find(shape, 0) == shape.end()) return std::nullopt;
  // Torch exports its placeholder dtypes, such as int4, as whole bytes.
  if (dtype == DType::int8 || dtype == DType::uint8) {
    if (!value.attr(library.dtype_name).is(library.byte_dtypes[dtype == DType::int8 ? 0 : 1]))
      return std::nullopt;
  }
  // DLPack drops torch's lazy negation and conjugation, which come from complex tensors' views.
  const auto is_set = [&](const nb::str& flag) { return value.attr(flag)().ptr() == Py_True; };
  const bool is_complex = tensor.type.code == dlpack::kComplex;
  if ((is_complex || tensor.type.code == dlpack::kFloat) && is_set(library.is_neg_name))
    return std::nullopt;
  if (is_complex && is_set(library.is_conj_name)) return std::nullopt;
  return Dense{*dtype, shape, static_cast<const std::byte*>(tensor.data) + tensor.byte_offset,
               nb::borrow(value)};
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

std::optional<Dense> from_numpy(nb::handle value, bool is_scalar, const Library& library) {
  nb::object capsule = nb::steal(PyObject_GetAttr(value.ptr(), library.array_struct_name.ptr()));
  const auto* array = static_cast<const ArrayStruct*>(
      capsule.is_valid() ? PyCapsule_GetPointer(capsule.ptr(), nullptr) : nullptr);
  if (array == nullptr) {
    PyErr_Clear();
    return std::nullopt;
  }
  constexpr auto kCodeOfKind =
      std::to_array<uint8_t>({dlpack::kFloat, dlpack::kInt, dlpack::kUInt, dlpack::kBool});
  const size_t kind = std::string_view("fiub").find(array->kind);
  if (kind == std::string_view::npos || array->item_size > 8 || (is_scalar && array->rank != 0) ||
      (array->flags & ArrayStruct::kPlain) != ArrayStruct::kPlain)
    return std::nullopt;
  const std::optional<DType> dtype =
      dtype_of({kCodeOfKind[kind], static_cast<uint8_t>(array->item_size * 8), 1});
  if (!dtype) return std::nullopt;
  return Dense{
      *dtype, {array->shape, static_cast<size_t>(array->rank)}, array->data, std::move(capsule)};
}

struct Exported {
  dlpack::ManagedTensor managed{};
  core::Bytes data;
  boost::container::small_vector<int64_t, 8> shape_and_strides;
};

}  // namespace

nb::object LazyModule::attr(const char* member) const {
  if (module_ == nullptr) module_ = nb::module_::import_(name_).release().ptr();
  return nb::handle(module_).attr(member);
}

const Library& Library::get() {
  // The module's import makes the first call, so no thread waits here while holding the GIL.
  static const Library* const instance = [] {
    const auto intern = [](const char* name) {
      return nb::steal<nb::str>(PyUnicode_InternFromString(name));
    };
    const nb::object numpy = nb::module_::import_("numpy");
    const nb::object torch = nb::module_::import_("torch");
    const nb::object internals = nb::module_::import_("tdstore._tensordict_private");
    const nb::object capsule = torch.attr("Tensor").attr("__dlpack_c_exchange_api__");
    const auto* exchange = static_cast<const dlpack::ExchangeApi*>(
        PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
    if (exchange == nullptr) throw nb::python_error();
    while (exchange != nullptr && exchange->major_version != dlpack::kMajorVersion)
      exchange = exchange->previous;
    if (exchange == nullptr || exchange->describe == nullptr)
      throw nb::import_error("this torch does not speak DLPack 1; upgrade tdstore");
    return new Library{
        .parse_json = nb::module_::import_("json").attr("loads"),
        .torch = torch,
        .size = torch.attr("Size"),
        .plain_tensor_types =
            nb::make_tuple(torch.attr("Tensor"), torch.attr("nn").attr("Parameter"),
                           nb::module_::import_("tensordict").attr("MemoryMappedTensor")),
        .ndarray = numpy.attr("ndarray"),
        .numpy_scalar_types = nb::make_tuple(numpy.attr("number"), numpy.attr("bool_")),
        .tensordict = internals.attr("TensorDict"),
        .other_attributes = nb::dict(internals.attr("OTHER_ATTRIBUTES")),
        .entries_name = nb::str(internals.attr("ENTRIES")),
        .batch_size_name = nb::str(internals.attr("BATCH_SIZE")),
        .is_neg_name = intern("is_neg"),
        .is_conj_name = intern("is_conj"),
        .dtype_name = intern("dtype"),
        .array_struct_name = intern("__array_struct__"),
        .byte_dtypes = nb::make_tuple(torch.attr("int8"), torch.attr("uint8")),
        .exchange = exchange};
  }();
  return *instance;
}

std::optional<Dense> as_dense(nb::handle value) {
  const Library& library = Library::get();
  for (const nb::handle type : library.plain_tensor_types) {
    if (value.type().is(type)) return from_torch(value, library);
  }
  if (value.type().is(library.ndarray)) return from_numpy(value, false, library);
  if (PyObject_IsInstance(value.ptr(), library.numpy_scalar_types.ptr()) == 1)
    return from_numpy(value, true, library);
  return std::nullopt;
}

Dense from_converted(nb::handle converted) {
  std::optional<Dense> dense = as_dense(converted[0]);
  const std::optional<DType> dtype = parse_dtype(name_of(converted[1]));
  if (!dense || !dtype) fail<SchemaError>("a tensor of {} cannot be stored", name_of(converted[1]));
  dense->dtype = *dtype;
  return std::move(*dense);
}

nb::object make_tensor(DType dtype, std::span<const int64_t> shape, core::Bytes data) {
  const Library& library = Library::get();
  alignas(64) static std::byte no_elements;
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
      .tensor = {exported->data ? exported->data.get() : &no_elements, dlpack::kCpu, 0,
                 static_cast<int32_t>(rank), type_of(dtype), sizes.data(), sizes.data() + rank, 0}};
  void* object = nullptr;
  if (library.exchange->import_managed(&exported->managed, &object) != 0) throw nb::python_error();
  nb::object tensor = nb::steal(static_cast<PyObject*>(object));
  return has_code(dtype)
             ? tensor
             : tensor.attr("view")(library.torch.attr(std::string(dtype_name(dtype)).c_str()));
}

nb::object make_size(std::span<const int64_t> shape) {
  nb::list sizes;
  for (const int64_t size : shape) sizes.append(size);
  return Library::get().size(sizes);
}

nb::object make_tensordict(nb::handle entries, nb::handle batch_size) {
  const Library& library = Library::get();
  nb::object made = nb::steal(PyType_GenericNew(
      reinterpret_cast<PyTypeObject*>(library.tensordict.ptr()), nullptr, nullptr));
  if (!made.is_valid()) throw nb::python_error();
  const auto set = [&](nb::handle name, nb::handle value) {
    if (PyObject_GenericSetAttr(made.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
  };
  set(library.entries_name, entries);
  set(library.batch_size_name, batch_size);
  for (const auto [name, value] : library.other_attributes) set(name, value);
  return made;
}

std::string_view name_of(nb::handle name) {
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(name.ptr(), &size);
  if (text != nullptr) return {text, static_cast<size_t>(size)};
  PyErr_Clear();
  fail<SchemaError>("{:.200} cannot be a key, which must be a string of valid Unicode; rename it",
                    nb::repr(name).c_str());
}

Keys to_keys(nb::handle keys) {
  Keys result;
  if (keys.is_none()) return result;
  for (const nb::handle names : keys) {
    Key& key = result.emplace_back();
    for (const nb::handle name : names) key.names.emplace_back(name_of(name));
  }
  return result;
}

nb::tuple to_names(const Key& key) {
  nb::list names;
  for (const std::string& name : key.names) names.append(nb::str(name.data(), name.size()));
  return nb::tuple(names);
}

}  // namespace tdstore::python
