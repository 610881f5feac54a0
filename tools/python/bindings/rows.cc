#include "tools/python/bindings/rows.h"

#include <nanobind/stl/optional.h>

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <deque>

#include "format/limits.h"
#include "format/text.h"
#include "store/encoded/padding.h"
#include "store/schema/match.h"

namespace tdstore::python {
namespace {

using FieldKind = core::Field::Kind;

constexpr std::string_view kTupleAdvice =
    "give a dict of its members, or join them with numpy.stack(members, 1)";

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
  Output(core::Batch& batch, bool as_row, RaggedAs ragged_as)
      : batch_(batch),
        schema_(*batch.schema),
        names_(names_of(batch.schema)),
        as_row_(as_row),
        ragged_as_(ragged_as) {}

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
      const nb::object value =
          entry.is_group ? make_group(size)
          : entry.is_variable()
              ? make_pieces(next_++)
              : make_tensor(entry.dtype, shape_of(entry), std::move(batch_.columns[next_++]));
      if (PyDict_SetItem(entries.ptr(), name, value.ptr()) != 0) throw nb::python_error();
    }
    return make_tensordict(entries, size);
  }

  bool has_stand_ins = false;

 private:
  nb::object make_pieces(size_t index) {
    const std::span<const int64_t> shape = shape_of(schema_[index]);
    has_stand_ins |= schema_[index].kind == core::Entry::Kind::ragged &&
                     shape.size() > (ragged_as_ == RaggedAs::lazy ? 0 : 1);
    if (!known_offsets_.is_valid()) known_offsets_ = nb::dict();
    return make_variable(batch_, index, {shape.begin(), shape.end()}, ragged_as_, known_offsets_);
  }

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
  RaggedAs ragged_as_;
  nb::object known_offsets_;
  size_t next_ = 0;
  boost::container::small_vector<int64_t, 8> shape_;
};

}  // namespace

Input::Input(nb::handle data, size_t batch_rank, const core::Schema* schema,
             const core::Store* receiver)
    : receiver_(receiver) {
  if (schema != nullptr && std::ranges::any_of(*schema, &core::Entry::is_variable))
    schema_ = schema;
  fields_.reserve(24);
  owners_.reserve(48);
  add(data, {.batch_rank = batch_rank, .entry = schema_ == nullptr ? nullptr : schema_->data()},
      true);
  if (fields_[0].kind != FieldKind::group && fields_[0].kind != FieldKind::plain_group) {
    fail<SchemaError>("rows must be a TensorDict, a tensorclass or a dict, not {}",
                      fields_[0].kind == FieldKind::other && nb::hasattr(data, "batch_size")
                          ? fields_[0].what
                          : nb::inst_name(data).c_str());
  }
  if (!tuples_.empty()) check_tuples();
}

bool Input::another_key_has_rows(int64_t rows) const {
  for (size_t i = 0; i < fields_.size(); ++i) {
    if (!fields_[i].shape.empty() && fields_[i].shape[0] == rows &&
        std::ranges::count(tuples_, i, &Tuple::field) == 0)
      return true;
  }
  return false;
}

void Input::check_tuples() {
  for (const Tuple& tuple : tuples_) {
    if (tuple.length == tuple.member_rows) {
      if (tuple.length > 1) warn_of(tuple);
    } else if (another_key_has_rows(tuple.member_rows) && !another_key_has_rows(tuple.length)) {
      const std::string what = fmt::format(
          "a tuple of {} members with {} rows each, as a vector environment gives for a Tuple "
          "space; {}",
          tuple.length, tuple.member_rows, kTupleAdvice);
      fields_[tuple.field].kind = FieldKind::other;
      fields_[tuple.field].what = name_of(owners_.emplace_back(to_message(what)));
    }
  }
}

void Input::warn_of_lone_tuples() const {
  for (const Tuple& tuple : tuples_) {
    if (tuple.length != tuple.member_rows && !another_key_has_rows(tuple.length) &&
        !another_key_has_rows(tuple.member_rows))
      warn_of(tuple);
  }
}

void Input::warn_of(const Tuple& tuple) const {
  warn(fmt::format(
      "{} is a tuple of {} members, and each is taken for one row. That mixes up the environments "
      "if a vector environment gave it for a Tuple space: {}. If each member is a row, pass a list",
      quote_key(core::field_key(fields_, tuple.field)), tuple.length, kTupleAdvice));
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

std::span<const int64_t> Input::keep_shape(nb::handle sizes) {
  const size_t rank = nb::len(sizes);
  int64_t* shape = std::pmr::polymorphic_allocator<int64_t>(&arena_).allocate(rank);
  for (size_t i = 0; i < rank; ++i)
    shape[i] = nb::cast<int64_t>(PyTuple_Check(sizes.ptr()) != 0
                                     ? nb::borrow(PyTuple_GetItem(sizes.ptr(), i))
                                     : nb::object(sizes[i]));
  return {shape, rank};
}

// From tdstore._dense.Dense or tdstore._pieces.Pieces.
void Input::add_converted(nb::handle converted, core::Field& field) {
  if (!nb::hasattr(converted, "sizes")) {
    if (nb::cast<bool>(converted[2])) field.kind = FieldKind::number;
    add_dense(from_converted(converted), field);
    return;
  }
  const nb::object data = converted.attr("data");
  const Dense sizes = as_dense(converted.attr("sizes")).value();
  owners_.push_back(sizes.owner);
  field.kind = nb::cast<bool>(converted.attr("is_values")) ? FieldKind::values : FieldKind::ragged;
  field.sizes = static_cast<const int64_t*>(sizes.data);
  field.rank = static_cast<int32_t>(sizes.shape[1]);
  field.is_literal = nb::cast<bool>(data[2]);
  field.needs_no_declaration = nb::cast<bool>(converted.attr("needs_no_declaration"));
  Dense dense = from_converted(data);
  dense.shape = keep_shape(converted.attr("shape"));
  add_dense(std::move(dense), field);
}

// By way of tdstore._input.
void Input::convert(nb::handle value, const Site& site) {
  const LazyModule& input = Library::get().input;
  if (site.batch_rank > 0 && PyTuple_Check(value.ptr()) != 0) {
    const nb::object rows = run_python([&] { return input.attr("member_rows")(value); });
    if (!rows.is_none())
      tuples_.push_back({fields_.size(), PyTuple_Size(value.ptr()), nb::cast<int64_t>(rows)});
  }
  std::optional<bool> is_values;
  if (site.entry != nullptr && site.entry->is_variable())
    is_values = site.entry->kind == core::Entry::Kind::value;
  const std::optional<int64_t> capacity =
      receiver_ == nullptr ? std::nullopt : call_engine([&] { return receiver_->capacity(); });
  add(owners_.emplace_back(run_python(
          [&] { return input.attr("for_store")(value, site.batch_rank, is_values, capacity); })),
      site, false);
}

void Input::add(nb::handle value, const Site& site, bool may_convert) {
  if (site.depth > format::kMaxDepth)
    fail<SchemaError>("key {} nests deeper than the limit of {}", quote(site.name),
                      format::kMaxDepth);
  const Library& library = Library::get();
  core::Field field{.name = site.name, .parent = site.parent};
  if (may_convert && site.entry != nullptr && site.entry->kind == core::Entry::Kind::value) {
    convert(value, site);
    return;
  }
  if (value.type().is(library.tensordict)) {
    field.kind = FieldKind::group;
    field.shape = keep_shape(value.attr(library.batch_size_name));
    fields_.push_back(field);
    add_entries(nb::cast<nb::dict>(value.attr(library.entries_name)), site,
                std::max(site.batch_rank, field.shape.size()));
  } else if (PyDict_CheckExact(value.ptr()) != 0 && (!may_convert || has_only_string_keys(value))) {
    field.kind = FieldKind::plain_group;
    fields_.push_back(field);
    add_entries(value, site, site.batch_rank);
  } else if (add_scalar(value, field) || (!may_convert && value.is_none())) {
    return;
  } else if (std::optional<Dense> dense = as_dense(value)) {
    add_dense(std::move(*dense), field);
  } else if (may_convert) {
    convert(value, site);
  } else if (nb::isinstance<nb::str>(value)) {
    field.kind = FieldKind::other;
    field.what = name_of(value);
    fields_.push_back(field);
  } else {
    add_converted(value, field);
  }
}

// Keys nearly always come in the order of the schema.
const core::Entry* Input::find_entry(const core::Entry* group, std::string_view name) {
  for (size_t tries = 0; group != nullptr && tries < schema_->size(); ++tries) {
    const core::Entry& entry = (*schema_)[last_found_ = (last_found_ + 1) % schema_->size()];
    if (last_found_ > 0 && entry.parent == group - schema_->data() && entry.name == name)
      return &entry;
  }
  return nullptr;
}

void Input::add_entries(nb::handle entries, const Site& group, size_t batch_rank) {
  if (fields_.size() > format::kMaxTreeEntries)
    fail<SchemaError>("a row has more entries than the limit of {}", format::kMaxTreeEntries);
  const auto parent = static_cast<int32_t>(fields_.size() - 1);
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(entries.ptr(), &position, &key, &value) != 0;) {
    owners_.push_back(nb::borrow(key));
    const std::string_view name = name_of(key);
    add(nb::borrow(value),
        {name, parent, group.depth + 1, batch_rank, find_entry(group.entry, name)}, true);
  }
}

nb::object to_tensordict(core::Batch batch, bool as_row, RaggedAs ragged_as) {
  if (ragged_as == RaggedAs::packed) return to_columns(std::move(batch));
  if (ragged_as == RaggedAs::padded) batch = core::pad_ragged(std::move(batch));
  Output output(batch, as_row, ragged_as);
  nb::object tensordict = output.make_group({});
  return output.has_stand_ins ? stack_lazily(tensordict) : tensordict;
}

}  // namespace tdstore::python
