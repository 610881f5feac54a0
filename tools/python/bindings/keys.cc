#include "tools/python/bindings/keys.h"

#include "format/text.h"

namespace tdstore::python {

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
