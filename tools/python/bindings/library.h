// The Python objects that the bindings use. Each is looked up once and never released, and all need
// the GIL.
#pragma once

#include <optional>

#include "tools/python/bindings/dlpack.h"
#include "tools/python/bindings/interpreter.h"

namespace tdstore::python {

// A module of the package that the extension calls. It is imported at first use, so that it can
// import the extension itself, and so that torch is loaded only by a call that needs it.
class LazyModule {
 public:
  constexpr explicit LazyModule(const char* name) : name_(name) {}

  nb::handle module() const;
  nb::object attr(const char* member) const { return module().attr(member); }
  template <class... Args>
  nb::object call(const char* function, Args&&... args) const {
    return run_python([&] { return attr(function)(std::forward<Args>(args)...); });
  }

 private:
  const char* name_;
  mutable PyObject* module_ = nullptr;
};

// What every process has.
struct Library {
  static const Library& get();

  LazyModule convert{"tdstore._convert"};
  LazyModule dtypes{"tdstore._dtypes"};
  LazyModule forms{"tdstore._forms"};
  LazyModule input{"tdstore._input"};  // handles every form of rows but the common ones
  LazyModule trees{"tdstore._trees"};
  nb::object parse_json;
  nb::object ndarray;
  nb::tuple numpy_scalar_types;
  nb::dict imported_modules;
  nb::str torch_name, tensordict_name, is_neg_name, is_conj_name, dtype_name, array_struct_name;
};

// A value can be a tensor only if the program has imported torch. So writes ask `if_imported`, and
// only reads that give tensors call `get`, which imports it.
struct Torch {
  static const Torch& get();
  static const Torch* if_imported();

  nb::object size_type;
  nb::tuple plain_types;
  nb::tuple byte_dtypes;
  // The fast way in and out. Without it, tensors go through the two functions.
  const dlpack::ExchangeApi* exchange = nullptr;
  nb::object to_dlpack;
  nb::object from_numpy;
  nb::object module;
};

struct TensorDicts {
  // How a plain TensorDict keeps its contents, if tensordict's release is one that we understand.
  struct Attributes {
    nb::str entries;
    nb::str batch_size;
    nb::dict others;  // of a new one
  };

  static const TensorDicts& get();
  static const TensorDicts* if_imported();

  nb::object type;
  nb::object mapped_tensor_type;
  std::optional<Attributes> attributes;
  nb::object unchecked;  // makes one without them
};

}  // namespace tdstore::python
