#include "tools/python/bindings/rows.h"

#include <boost/container/small_vector.hpp>
#include <deque>

#include "format/limits.h"
#include "format/text.h"

namespace tdstore::python {
namespace {

using FieldKind = core::Field::Kind;

bool has_only_string_keys(nb::handle dict) {
  PyObject* key = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict.ptr(), &position, &key, nullptr) != 0;) {
    if (PyUnicode_Check(key) == 0) return false;
  }
  return true;
}

// The keys of a schema as Python strings, made once.
struct Names {
  std::shared_ptr<const core::Schema> schema;
  nb::tuple names;
};

nb::tuple names_of(const std::shared_ptr<const core::Schema>& schema) {
  constexpr size_t kMostCached = 64;
  static auto* const cache = new std::deque<Names>;  // guarded by the GIL
  for (const Names& cached : *cache) {
    if (cached.schema == schema) return cached.names;
  }
  nb::list names;
  for (const core::Entry& entry : *schema) {
    PyObject* name = nb::str(entry.name.data(), entry.name.size()).release().ptr();
    PyUnicode_InternInPlace(&name);
    names.append(nb::steal(name));
  }
  nb::tuple result(names);
  if (cache->size() == kMostCached) cache->pop_back();
  cache->push_front({schema, result});
  return result;
}

class Output {
 public:
  Output(core::Batch& batch, bool as_row)
      : batch_(batch), schema_(*batch.schema), names_(names_of(batch.schema)), as_row_(as_row) {}

  nb::object make_group(nb::handle parent_size) {
    const size_t index = next_++;
    const core::Entry& group = schema_[index];
    const nb::object size = index > 0 && group.shape == schema_[group.parent].shape
                                ? nb::borrow(parent_size)
                                : make_size(shape_of(group));
    const nb::dict entries;
    while (next_ < schema_.size() && static_cast<size_t>(schema_[next_].parent) == index) {
      const core::Entry& entry = schema_[next_];
      PyObject* name = PyTuple_GetItem(names_.ptr(), next_);
      const nb::object value = entry.is_group ? make_group(size)
                                              : make_tensor(entry.dtype, shape_of(entry),
                                                            std::move(batch_.columns[next_++]));
      if (PyDict_SetItem(entries.ptr(), name, value.ptr()) != 0) throw nb::python_error();
    }
    return make_tensordict(entries, size);
  }

 private:
  // Valid until the next call.
  std::span<const int64_t> shape_of(const core::Entry& entry) {
    if (as_row_) return entry.shape;
    shape_.assign(1, batch_.rows);
    for (const int64_t size : entry.shape) shape_.push_back(size);
    return {shape_.data(), shape_.size()};
  }

  core::Batch& batch_;
  const core::Schema& schema_;
  nb::tuple names_;
  bool as_row_;
  size_t next_ = 0;
  boost::container::small_vector<int64_t, 8> shape_;
};

}  // namespace

Input::Input(nb::handle data) {
  fields_.reserve(24);
  owners_.reserve(48);
  add(data, {}, 0, 0, true);
  if (fields_[0].kind != FieldKind::group && fields_[0].kind != FieldKind::plain_group) {
    fail<SchemaError>(
        "rows must be a TensorDict, a tensorclass or a dict, not {}",
        fields_[0].kind == FieldKind::other ? fields_[0].what : nb::inst_name(data).c_str());
  }
}

template <class T>
T* Input::keep(const T& value) {
  return std::pmr::polymorphic_allocator<>(&arena_).new_object<T>(value);
}

bool Input::add_scalar(nb::handle value, core::Field& field) {
  if (PyFloat_CheckExact(value.ptr()) != 0) {
    field.dtype = DType::float64;
    field.data = keep(PyFloat_AsDouble(value.ptr()));
  } else if (PyBool_Check(value.ptr()) != 0) {
    field.dtype = DType::boolean;
    field.data = keep(value.ptr() == Py_True);
  } else if (PyLong_CheckExact(value.ptr()) != 0) {
    int overflow = 0;
    field.dtype = DType::int64;
    field.data = keep<int64_t>(PyLong_AsLongLongAndOverflow(value.ptr(), &overflow));
    if (overflow != 0) return false;
  } else {
    return false;
  }
  field.kind = FieldKind::number;
  fields_.push_back(field);
  return true;
}

void Input::add_dense(Dense dense, core::Field& field) {
  field.dtype = dense.dtype;
  field.shape = dense.shape;
  field.data = dense.data;
  fields_.push_back(field);
  owners_.push_back(std::move(dense.owner));
}

void Input::add(nb::handle value, std::string_view name, int32_t parent, size_t depth,
                bool may_convert) {
  if (depth > format::kMaxDepth)
    fail<SchemaError>("key {} nests deeper than the limit of {}", quote(name), format::kMaxDepth);
  const Library& library = Library::get();
  core::Field field{.name = name, .parent = parent};
  if (value.type().is(library.tensordict)) {
    const nb::object batch_size = value.attr(library.batch_size_name);
    const size_t rank = nb::len(batch_size);
    int64_t* shape = std::pmr::polymorphic_allocator<int64_t>(&arena_).allocate(rank);
    for (size_t i = 0; i < rank; ++i)
      shape[i] = nb::cast<int64_t>(PyTuple_Check(batch_size.ptr()) != 0
                                       ? nb::borrow(PyTuple_GetItem(batch_size.ptr(), i))
                                       : nb::object(batch_size[i]));
    fields_.push_back(
        {.name = name, .parent = parent, .kind = FieldKind::group, .shape = {shape, rank}});
    add_entries(nb::cast<nb::dict>(value.attr(library.entries_name)), depth);
  } else if (PyDict_CheckExact(value.ptr()) != 0 && (!may_convert || has_only_string_keys(value))) {
    fields_.push_back({.name = name, .parent = parent, .kind = FieldKind::plain_group});
    add_entries(value, depth);
  } else if (add_scalar(value, field)) {
    return;
  } else if (std::optional<Dense> dense = as_dense(value)) {
    add_dense(std::move(*dense), field);
  } else if (may_convert) {
    const nb::handle converted =
        owners_.emplace_back(run_python([&] { return library.convert.attr("for_store")(value); }));
    add(converted, name, parent, depth, false);
  } else if (nb::isinstance<nb::str>(value)) {
    fields_.push_back(
        {.name = name, .parent = parent, .kind = FieldKind::other, .what = name_of(value)});
  } else {
    if (nb::cast<bool>(value[2])) field.kind = FieldKind::number;
    add_dense(from_converted(value), field);
  }
}

void Input::add_entries(nb::handle entries, size_t depth) {
  if (fields_.size() > format::kMaxTreeEntries)
    fail<SchemaError>("a row has more entries than the limit of {}", format::kMaxTreeEntries);
  const auto parent = static_cast<int32_t>(fields_.size() - 1);
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(entries.ptr(), &position, &key, &value) != 0;) {
    owners_.push_back(nb::borrow(key));
    add(nb::borrow(value), name_of(key), parent, depth + 1, true);
  }
}

nb::object to_tensordict(core::Batch batch, bool as_row) {
  return Output(batch, as_row).make_group({});
}

}  // namespace tdstore::python
