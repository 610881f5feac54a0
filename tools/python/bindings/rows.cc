#include "tools/python/bindings/rows.h"

#include <nanobind/stl/optional.h>

#include <algorithm>

#include "format/encoded.h"
#include "format/limits.h"
#include "format/shape.h"
#include "format/text.h"
#include "store/memory/buffer_pool.h"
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

}  // namespace

Input::Input(Output output, nb::handle data, size_t batch_rank, const core::Schema* schema,
             const core::Store* receiver)
    : receiver_(receiver),
      reads_named_tuples_(!output.is_torch() || PyTuple_Check(data.ptr()) != 0) {
  if (schema != nullptr && std::ranges::any_of(*schema, &core::Entry::is_variable))
    schema_ = schema;
  fields_.reserve(24);
  owners_.reserve(48);
  add(data, {.batch_rank = batch_rank, .entry = schema_ == nullptr ? nullptr : schema_->data()},
      true);
  if (fields_[0].kind != FieldKind::group && fields_[0].kind != FieldKind::plain_group) {
    fail<SchemaError>("rows must be a TensorDict, a tensorclass, a dict or a named tuple, not {}",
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

void Input::add_group(nb::handle entries, nb::handle batch_size, const Site& site,
                      core::Field& field) {
  field.kind = FieldKind::group;
  field.shape = keep_shape(batch_size);
  fields_.push_back(field);
  add_entries(nb::cast<nb::dict>(entries), site, std::max(site.batch_rank, field.shape.size()));
}

// From a Group, a Dense or a Pieces of tdstore._forms.
void Input::add_converted(nb::handle converted, const Site& site, core::Field& field) {
  if (nb::hasattr(converted, "entries")) {
    add_group(converted[0], converted[1], site, field);
    return;
  }
  if (!nb::hasattr(converted, "sizes")) {
    if (nb::cast<bool>(converted[1])) field.kind = FieldKind::number;
    add_dense(as_dense(converted[0]).value(), field);
    return;
  }
  const nb::object data = converted.attr("data");
  const Dense sizes = as_dense(converted.attr("sizes")).value();
  owners_.push_back(sizes.owner);
  field.kind = nb::cast<bool>(converted.attr("is_values")) ? FieldKind::values : FieldKind::ragged;
  field.sizes = static_cast<const int64_t*>(sizes.data);
  field.rank = static_cast<int32_t>(sizes.shape[1]);
  field.is_literal = nb::cast<bool>(data[1]);
  field.needs_no_declaration = nb::cast<bool>(converted.attr("needs_no_declaration"));
  Dense dense = as_dense(data[0]).value();
  dense.shape = keep_shape(converted.attr("shape"));
  add_dense(std::move(dense), field);
}

// The usual lists for a key that the store knows: of strings, or of arrays that are alike but for
// their sizes. It returns false for any other, and for one so large that its memory must be
// checked.
bool Input::add_pieces(nb::handle list, const core::Entry& entry, core::Field& field) {
  constexpr int64_t kMostBytes = int64_t{64} << 20;
  const bool is_text = entry.kind == core::Entry::Kind::value;
  // Looking at an array may run Python code, which could change the list.
  const nb::tuple items(list);
  const auto count = static_cast<int64_t>(items.size());
  if (count == 0) return false;
  std::pmr::polymorphic_allocator<> memory(&arena_);
  auto* sizes = memory.allocate_object<int64_t>(count * entry.rank);
  std::pmr::vector<std::string_view> pieces(&arena_);
  pieces.reserve(count);
  std::vector<nb::object> owners;
  int64_t total = 0;
  for (int64_t i = 0; i < count; ++i) {
    const nb::handle item = PyTuple_GetItem(items.ptr(), i);
    if (is_text) {
      Py_ssize_t size = 0;
      const char* text = PyUnicode_CheckExact(item.ptr()) != 0
                             ? PyUnicode_AsUTF8AndSize(item.ptr(), &size)
                             : nullptr;
      PyErr_Clear();
      if (text == nullptr) return false;
      pieces.emplace_back(text, size);
      total += sizes[i] = size + 1;
    } else {
      std::optional<Dense> dense = as_dense(item);
      if (!dense || dense->dtype != entry.dtype || std::ssize(dense->shape) != entry.rank)
        return false;
      std::ranges::copy(dense->shape, sizes + i * entry.rank);
      total += std::ssize(pieces.emplace_back(static_cast<const char*>(dense->data),
                                              format::byte_size(dense->dtype, dense->shape)));
      owners.push_back(std::move(dense->owner));
    }
    if (total > kMostBytes) return false;
  }
  auto* out = reinterpret_cast<char*>(joined_.emplace_back(core::allocate_bytes(total + 1)).get());
  field.data = out;
  for (const std::string_view piece : pieces) {
    if (is_text) *out++ = format::kTextTag;
    out = std::ranges::copy(piece, out).out;
  }
  field.kind = is_text ? FieldKind::values : FieldKind::ragged;
  field.dtype = entry.dtype;
  field.shape = {keep(count), 1};
  field.sizes = sizes;
  field.rank = entry.rank;
  fields_.push_back(field);
  return true;
}

// By way of tdstore._input.
void Input::convert(nb::handle value, const Site& site) {
  const LazyModule& input = Library::get().input;
  if (site.batch_rank > 0 && PyTuple_Check(value.ptr()) != 0) {
    const nb::object rows = input.call("member_rows", value, reads_named_tuples_);
    if (!rows.is_none())
      tuples_.push_back({fields_.size(), PyTuple_Size(value.ptr()), nb::cast<int64_t>(rows)});
  }
  std::optional<bool> is_values;
  if (site.entry != nullptr && site.entry->is_variable())
    is_values = site.entry->kind == core::Entry::Kind::value;
  const std::optional<int64_t> capacity =
      receiver_ == nullptr ? std::nullopt : call_engine([&] { return receiver_->capacity(); });
  add(owners_.emplace_back(input.call("for_store", value, site.batch_rank, is_values, capacity,
                                      reads_named_tuples_)),
      site, false);
}

void Input::add(nb::handle value, const Site& site, bool may_convert) {
  if (site.depth > format::kMaxDepth)
    fail<SchemaError>("key {} nests deeper than the limit of {}", quote(site.name),
                      format::kMaxDepth);
  core::Field field{.name = site.name, .parent = site.parent};
  if (may_convert && site.entry != nullptr && site.entry->is_variable() && site.batch_rank == 1 &&
      PyList_CheckExact(value.ptr()) != 0 && add_pieces(value, *site.entry, field))
    return;
  if (may_convert && site.entry != nullptr && site.entry->kind == core::Entry::Kind::value) {
    convert(value, site);
    return;
  }
  if (const TensorDicts* library = TensorDicts::if_imported();
      library != nullptr && value.type().is(library->type) && library->attributes) {
    add_group(value.attr(library->attributes->entries), value.attr(library->attributes->batch_size),
              site, field);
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
    add_converted(value, site, field);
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

}  // namespace tdstore::python
