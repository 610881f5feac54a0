// Single tensors and TensorDicts, between Python objects and bytes. All need the GIL.
#pragma once

#include <optional>
#include <span>

#include "tdstore/core/tree.h"
#include "tools/python/bindings/dlpack.h"
#include "tools/python/bindings/interpreter.h"

namespace tdstore::python {

// A module of the package that the extension calls. It is looked up at first use, so that it can
// import the extension itself.
class LazyModule {
 public:
  constexpr explicit LazyModule(const char* name) : name_(name) {}
  nb::object attr(const char* member) const;

 private:
  const char* name_;
  mutable PyObject* module_ = nullptr;  // guarded by the GIL, and never released
};

// The Python objects that the bindings use, looked up once and never released.
struct Library {
  static const Library& get();

  LazyModule convert{"tdstore._convert"};
  LazyModule input{"tdstore._input"};  // handles every form of rows but the common ones
  LazyModule variable{"tdstore._variable"};
  nb::object parse_json;
  nb::object torch;
  nb::object size;
  nb::tuple plain_tensor_types;
  nb::object ndarray;
  nb::tuple numpy_scalar_types;
  nb::object tensordict;
  nb::dict other_attributes;  // of a new TensorDict
  nb::str entries_name, batch_size_name, is_neg_name, is_conj_name, dtype_name, array_struct_name;
  nb::tuple byte_dtypes;
  const dlpack::ExchangeApi* exchange = nullptr;
};

// Borrowed from `owner`.
struct Dense {
  DType dtype;
  std::span<const int64_t> shape;
  const void* data;
  nb::object owner;
};

// Empty unless `value` is a tensor or array that is on the CPU, contiguous, and means just its
// bytes.
std::optional<Dense> as_dense(nb::handle value);
// From the tuple that tdstore._dense makes of any other tensor.
Dense from_converted(nb::handle converted);

nb::object make_tensor(DType dtype, std::span<const int64_t> shape, core::Bytes data);
nb::object make_size(std::span<const int64_t> shape);
// Without tensordict's checks, which the engine has made already. It keeps the dict `entries`.
nb::object make_tensordict(nb::handle entries, nb::handle batch_size);

// Throws SchemaError unless it is a string that has a UTF-8 form. Borrowed from `name`.
std::string_view name_of(nb::handle name);
Keys to_keys(nb::handle keys);
nb::tuple to_names(const Key& key);

}  // namespace tdstore::python
