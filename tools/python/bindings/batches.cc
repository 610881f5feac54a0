// Output::batch: a batch's columns as nested groups.

#include <nanobind/stl/vector.h>

#include <algorithm>
#include <boost/container/small_vector.hpp>
#include <deque>

#include "format/encoded.h"
#include "format/shape.h"
#include "format/text.h"
#include "store/encoded/padding.h"
#include "store/memory/buffer_pool.h"
#include "tools/python/bindings/output.h"

namespace tdstore::python {
namespace {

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

nb::object to_value(std::string_view stored) {
  if (stored.empty()) return nb::none();
  const std::string_view body = stored.substr(1);
  if (stored[0] == format::kBytesTag)
    return nb::bytes(static_cast<const void*>(body.data()), body.size());
  nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(body.data(), static_cast<Py_ssize_t>(body.size()), nullptr));
  if (!text.is_valid()) throw nb::python_error();
  if (stored[0] == format::kTextTag) return text;
  return run_python([&] { return Library::get().parse_json(text); });
}

nb::list to_values(const core::Batch& batch, size_t index, std::span<const int64_t> sizes) {
  nb::list values;
  const auto* next = reinterpret_cast<const char*>(batch.columns[index].get());
  try {
    for (const int64_t size : sizes)
      values.append(to_value({std::exchange(next, next + size), static_cast<size_t>(size)}));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    fail<CorruptError>("a value of {} is damaged; `tdstore verify` names its row",
                       quote_key(core::key_of(*batch.schema, index)));
  }
  return values;
}

class BatchMaker {
 public:
  BatchMaker(Output output, core::Batch& batch, bool as_row, RaggedAs ragged_as)
      : output_(output),
        batch_(batch),
        schema_(*batch.schema),
        names_(names_of(batch.schema)),
        as_row_(as_row),
        is_lazy_(ragged_as == RaggedAs::lazy),
        needs_stack_(output.is_torch() && std::ranges::any_of(schema_, [&](const auto& entry) {
                       return entry.kind == core::Entry::Kind::ragged &&
                              shape_of(entry).size() > (is_lazy_ ? 0 : 1);
                     })) {}

  nb::object make() {
    nb::object root = make_group({});
    return needs_stack_ ? output_.helper().call("stack_lazily", root) : root;
  }

 private:
  nb::object make_group(nb::handle parent_size) {
    const size_t index = next_++;
    const core::Entry& group = schema_[index];
    const nb::object size = index > 0 && group.shape == schema_[group.parent].shape
                                ? nb::borrow(parent_size)
                                : output_.batch_size(shape_of(group));
    const nb::dict entries;
    while (next_ < schema_.size() && static_cast<size_t>(schema_[next_].parent) == index) {
      const core::Entry& entry = schema_[next_];
      PyObject* name = PyTuple_GetItem(names_.ptr(), next_);
      const nb::object value =
          entry.is_group ? make_group(size)
          : entry.is_variable()
              ? make_pieces(next_++)
              : output_.array(entry.dtype, shape_of(entry), std::move(batch_.columns[next_++]));
      if (PyDict_SetItem(entries.ptr(), name, value.ptr()) != 0) throw nb::python_error();
    }
    return needs_stack_ ? Library::get().forms.call("Group", entries, size)
                        : output_.group(entries, size);
  }

  nb::object make_pieces(size_t index) {
    const core::Entry& entry = schema_[index];
    const std::span<const int64_t> found = shape_of(entry);
    const Shape shape(found.begin(), found.end());
    const int64_t count = format::byte_size(DType::uint8, shape);
    const std::span sizes(reinterpret_cast<const int64_t*>(batch_.sizes[index].get()),
                          count * entry.rank);
    if (entry.kind == core::Entry::Kind::value)
      return output_.helper().call("values_column", to_values(batch_, index, sizes), shape);
    if (!known_offsets_.is_valid()) known_offsets_ = nb::dict();
    if (!is_lazy_ && count > 0 && shape.size() == 1 && entry.shape.empty()) {
      if (nb::object jagged = make_jagged(index, sizes); jagged.is_valid()) return jagged;
    }
    const int64_t elements =
        format::Coding(entry).bytes_of(sizes.data(), count) / dtype_size(entry.dtype);
    return output_.helper().call(
        "ragged_column",
        output_.array(entry.dtype, Shape{elements}, std::move(batch_.columns[index])),
        output_.array(DType::int64, Shape{count, entry.rank}, batch_.sizes[index]), shape, is_lazy_,
        known_offsets_);
  }

  // Null unless the pieces differ in their first dimension at most.
  nb::object make_jagged(size_t index, std::span<const int64_t> sizes) {
    const core::Entry& entry = schema_[index];
    core::Bytes offset_bytes = core::allocate_bytes((batch_.rows + 1) * 8);
    auto* offsets = reinterpret_cast<int64_t*>(offset_bytes.get());
    Shape shape(sizes.begin(), sizes.begin() + entry.rank);
    int64_t least = shape[0];
    int64_t most = 0;
    offsets[0] = 0;
    for (int64_t row = 0; row < batch_.rows; ++row) {
      const int64_t* piece = sizes.data() + row * entry.rank;
      if (!std::equal(shape.begin() + 1, shape.end(), piece + 1)) return {};
      offsets[row + 1] = offsets[row] + piece[0];
      least = std::min(least, piece[0]);
      most = std::max(most, piece[0]);
    }
    shape[0] = offsets[batch_.rows];
    return output_.helper().call(
        "jagged_column", output_.array(entry.dtype, shape, std::move(batch_.columns[index])),
        output_.array(DType::int64, Shape{batch_.rows + 1}, std::move(offset_bytes)), least, most,
        known_offsets_);
  }

  // Valid until the next call.
  std::span<const int64_t> shape_of(const core::Entry& entry) {
    if (as_row_) return entry.shape;
    shape_.assign(1, batch_.rows);
    for (const int64_t size : entry.shape) shape_.push_back(size);
    return {shape_.data(), shape_.size()};
  }

  Output output_;
  core::Batch& batch_;
  const core::Schema& schema_;
  nb::tuple names_;
  bool as_row_;
  bool is_lazy_;
  boost::container::small_vector<int64_t, 8> shape_;
  // No one tensor can hold some ragged column, so the TensorDict must be a lazy stack of rows.
  bool needs_stack_;
  // Torch combines jagged tensors only if they have the very same tensor of offsets.
  nb::object known_offsets_;
  size_t next_ = 0;
};

}  // namespace

nb::object Output::batch(core::Batch batch, bool as_row, RaggedAs ragged_as) const {
  if (ragged_as == RaggedAs::packed) return to_packed(std::move(batch));
  if (ragged_as == RaggedAs::padded) batch = core::pad_ragged(std::move(batch));
  return BatchMaker(*this, batch, as_row, ragged_as).make();
}

}  // namespace tdstore::python
