#include "tools/python/bindings/library.h"

namespace tdstore::python {
namespace {

// These are guarded by the GIL. A function's static would not do, since an import lets another
// thread run, which would then wait for that static while it holds the GIL.
const Torch* loaded_torch = nullptr;
const TensorDicts* loaded_tensordicts = nullptr;

nb::object import_module(const char* name) {
  return run_python([&] { return nb::module_::import_(name); });
}

bool is_imported(const nb::str& name) {
  PyObject* module = PyDict_GetItem(Library::get().imported_modules.ptr(), name.ptr());
  return module != nullptr && module != Py_None;
}

const dlpack::ExchangeApi* exchange_api_in(nb::handle capsule) {
  constexpr const char* kName = "dlpack_exchange_api";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  const auto* api =
      static_cast<const dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), kName));
  while (api != nullptr && api->major_version != dlpack::kMajorVersion) api = api->previous;
  return api != nullptr && api->describe != nullptr ? api : nullptr;
}

}  // namespace

nb::handle LazyModule::module() const {
  if (module_ == nullptr) module_ = import_module(name_).release().ptr();
  return module_;
}

const Library& Library::get() {
  // The module's import makes the first call, so no thread waits here while holding the GIL.
  static const Library* const instance = [] {
    const auto intern = [](const char* name) {
      return nb::steal<nb::str>(PyUnicode_InternFromString(name));
    };
    const nb::object numpy = import_module("numpy");
    return new Library{
        .parse_json = import_module("json").attr("loads"),
        .ndarray = numpy.attr("ndarray"),
        .numpy_scalar_types = nb::make_tuple(numpy.attr("number"), numpy.attr("bool_")),
        .imported_modules = nb::borrow<nb::dict>(PyImport_GetModuleDict()),
        .torch_name = intern("torch"),
        .tensordict_name = intern("tensordict"),
        .is_neg_name = intern("is_neg"),
        .is_conj_name = intern("is_conj"),
        .dtype_name = intern("dtype"),
        .array_struct_name = intern("__array_struct__")};
  }();
  return *instance;
}

const Torch& Torch::get() {
  if (loaded_torch == nullptr) {
    const nb::object ours = import_module("tdstore._torch.torch_private");
    const nb::object torch = ours.attr("torch");
    loaded_torch = new Torch{
        .size_type = torch.attr("Size"),
        .plain_types = nb::make_tuple(torch.attr("Tensor"), torch.attr("nn").attr("Parameter")),
        .byte_dtypes = nb::make_tuple(torch.attr("int8"), torch.attr("uint8")),
        .exchange = exchange_api_in(ours.attr("EXCHANGE_API")),
        .to_dlpack = import_module("torch.utils.dlpack").attr("to_dlpack"),
        .from_numpy = torch.attr("from_numpy"),
        .module = torch};
  }
  return *loaded_torch;
}

const Torch* Torch::if_imported() {
  return loaded_torch != nullptr || is_imported(Library::get().torch_name) ? &get() : nullptr;
}

const TensorDicts& TensorDicts::get() {
  if (loaded_tensordicts == nullptr) {
    const nb::object ours = import_module("tdstore._torch.tensordict_private");
    std::optional<Attributes> attributes;
    if (const nb::object found = ours.attr("ATTRIBUTES"); !found.is_none())
      attributes = {nb::str(found[0]), nb::str(found[1]), nb::dict(found[2])};
    loaded_tensordicts = new TensorDicts{
        .type = ours.attr("TensorDict"),
        .mapped_tensor_type = import_module("tensordict").attr("MemoryMappedTensor"),
        .attributes = std::move(attributes),
        .unchecked = ours.attr("unchecked")};
  }
  return *loaded_tensordicts;
}

const TensorDicts* TensorDicts::if_imported() {
  return loaded_tensordicts != nullptr || is_imported(Library::get().tensordict_name) ? &get()
                                                                                      : nullptr;
}

}  // namespace tdstore::python
