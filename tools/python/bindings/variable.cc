#include "tools/python/bindings/variable.h"

#include <nanobind/stl/vector.h>

#include <algorithm>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"

namespace tdstore::python {
namespace {

template <class... Args>
nb::object call_variable(const char* function, Args&&... args) {
  return run_python(
      [&] { return Library::get().variable.attr(function)(std::forward<Args>(args)...); });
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

// Null unless the pieces differ in their first dimension at most.
nb::object to_jagged(core::Batch& batch, size_t index, std::span<const int64_t> sizes,
                     nb::handle known_offsets) {
  const core::Entry& entry = (*batch.schema)[index];
  core::Bytes offset_bytes = core::allocate_bytes((batch.rows + 1) * 8);
  auto* offsets = reinterpret_cast<int64_t*>(offset_bytes.get());
  Shape shape(sizes.begin(), sizes.begin() + entry.rank);
  int64_t least = shape[0];
  int64_t most = 0;
  offsets[0] = 0;
  for (int64_t row = 0; row < batch.rows; ++row) {
    const int64_t* piece = sizes.data() + row * entry.rank;
    if (!std::equal(shape.begin() + 1, shape.end(), piece + 1)) return {};
    offsets[row + 1] = offsets[row] + piece[0];
    least = std::min(least, piece[0]);
    most = std::max(most, piece[0]);
  }
  shape[0] = offsets[batch.rows];
  return call_variable("jagged_column",
                       make_tensor(entry.dtype, shape, std::move(batch.columns[index])),
                       make_tensor(DType::int64, Shape{batch.rows + 1}, std::move(offset_bytes)),
                       least, most, known_offsets);
}

}  // namespace

RaggedAs to_ragged_as(nb::handle name) {
  const auto is = [&](const char* choice) {
    return PyUnicode_Check(name.ptr()) != 0 &&
           PyUnicode_CompareWithASCIIString(name.ptr(), choice) == 0;
  };
  if (is("jagged")) return RaggedAs::jagged;
  if (is("padded")) return RaggedAs::padded;
  if (is("lazy")) return RaggedAs::lazy;
  if (name.is(Library::get().variable.attr("PACKED"))) return RaggedAs::packed;
  fail<ArgumentError>("ragged_as must be 'jagged', 'padded' or 'lazy', not {:.80}",
                      nb::repr(name).c_str());
}

nb::object make_variable(core::Batch& batch, size_t index, const Shape& shape, RaggedAs ragged_as,
                         nb::handle known_offsets) {
  const core::Entry& entry = (*batch.schema)[index];
  const int64_t count = format::byte_size(DType::uint8, shape);
  const std::span sizes(reinterpret_cast<const int64_t*>(batch.sizes[index].get()),
                        count * entry.rank);
  if (entry.kind == core::Entry::Kind::value)
    return call_variable("values_column", to_values(batch, index, sizes), shape);
  const bool is_lazy = ragged_as == RaggedAs::lazy;
  if (!is_lazy && count > 0 && shape.size() == 1 && entry.shape.empty()) {
    if (nb::object jagged = to_jagged(batch, index, sizes, known_offsets); jagged.is_valid())
      return jagged;
  }
  const int64_t elements =
      format::Coding(entry).bytes_of(sizes.data(), count) / dtype_size(entry.dtype);
  return call_variable("ragged_column",
                       make_tensor(entry.dtype, Shape{elements}, std::move(batch.columns[index])),
                       make_tensor(DType::int64, Shape{count, entry.rank}, batch.sizes[index]),
                       shape, is_lazy, known_offsets);
}

nb::object stack_lazily(nb::handle tensordict) { return call_variable("stack_lazily", tensordict); }

}  // namespace tdstore::python
