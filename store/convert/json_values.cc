#include "store/convert/json_values.h"

#include <array>
#include <charconv>
#include <cmath>
#include <cstring>

#include "format/shape.h"
#include "store/schema/cast.h"

namespace tdstore::convert {
namespace {

template <class Number>
std::string_view append_number(std::string& out, Number value) {
  std::array<char, 32> digits;
  const size_t size = std::to_chars(digits.begin(), digits.end(), value).ptr - digits.data();
  out.append(digits.data(), size);
  return std::string_view(out).substr(out.size() - size);
}

void append_real(std::string& out, double value, bool is_double, const ValueStyle& style) {
  const bool is_json = style.is_json;
  if (!std::isfinite(value)) {
    const char* word = std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    out += is_json && style.is_strict ? fmt::format("\"{}\"", word) : word;
    return;
  }
  if (style.is_rounded && std::abs(value) < 1e5) {
    out += fmt::format("{:.5g}", value);
    return;
  }
  const std::string_view digits =
      is_double ? append_number(out, value) : append_number(out, static_cast<float>(value));
  // So that readers make a float of it, and keep the sign of a zero.
  if (is_json && digits.find_first_of(".e") == std::string_view::npos) out += ".0";
}

void append_tensor(std::string& out, DType dtype, std::span<const int64_t> shape,
                   const std::byte* data, ValueStyle& style) {
  if (shape.empty() || shape[0] == 0) --style.most_elements;
  if (shape.empty()) return append_element(out, dtype, data, style);
  const int64_t step = format::byte_size(dtype, shape.subspan(1));
  out += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) out += style.is_json ? "," : ", ";
    if (style.most_elements <= 0) {
      out += "...";
      break;
    }
    append_tensor(out, dtype, shape.subspan(1), data + i * step, style);
  }
  out += ']';
}

// Strict JSON has no NaN or Infinity.
void quote_non_finite(format::Json& value) {
  if (value.is(format::Json::Type::number) &&
      (value.text == "NaN" || value.text.ends_with("Infinity")))
    value.type = format::Json::Type::string;
  for (format::Json& item : value.items) quote_non_finite(item);
}

}  // namespace

bool has_plain_values(DType dtype) {
  return dtype == DType::boolean || core::can_cast(dtype, DType::float64) ||
         core::can_cast(dtype, DType::complex128);
}

std::string repeated(const std::string& value, std::span<const int64_t> shape) {
  if (shape.empty()) return value;
  const std::string inner = repeated(value, shape.subspan(1));
  std::string text = "[";
  for (int64_t i = 0; i < shape[0]; ++i) text.append(i > 0 ? "," : "") += inner;
  return text + "]";
}

void append_element(std::string& out, DType dtype, const std::byte* data, const ValueStyle& style) {
  std::array<double, 2> parts{};
  if (dtype == DType::boolean) {
    out += *data != std::byte{0} ? "true" : "false";
  } else if (dtype == DType::uint64 || !has_plain_values(dtype)) {
    uint64_t bits = 0;
    std::memcpy(&bits, data, dtype_size(dtype));
    out += dtype == DType::uint64 ? std::to_string(bits) : fmt::format("\"{:#x}\"", bits);
  } else if (core::can_cast(dtype, DType::int64)) {
    int64_t value = 0;
    core::cast(dtype, data, DType::int64, &value, 1);
    append_number(out, value);
  } else if (core::can_cast(dtype, DType::float64)) {
    core::cast(dtype, data, DType::float64, parts.data(), 1);
    append_real(out, parts[0], dtype == DType::float64, style);
  } else {
    core::cast(dtype, data, DType::complex128, parts.data(), 1);
    append_real(out += '[', parts[0], dtype == DType::complex128, style);
    append_real(out += style.is_json ? "," : ", ", parts[1], dtype == DType::complex128, style);
    out += ']';
  }
}

void ItemWriter::append_next(std::string& out) {
  if (leaf_.form == Leaf::Form::values) {
    const std::string& text = items_.values[next_++];
    if (text.find("NaN") == std::string::npos && text.find("Infinity") == std::string::npos) {
      out += text;
      return;
    }
    format::Json value = format::Json::parse(text);
    quote_non_finite(value);
    out += value.dump();
    return;
  }
  ValueStyle style = style_;
  append_pieces(out,
                leaf_.form == Leaf::Form::ragged ? leaf_.item_shape() : std::span<const int64_t>(),
                style);
}

void ItemWriter::append_pieces(std::string& out, std::span<const int64_t> lists,
                               ValueStyle& style) {
  if (lists.empty()) {
    const std::span<const int64_t> shape =
        leaf_.form == Leaf::Form::ragged ? items_.piece_shape(leaf_, next_++) : leaf_.item_shape();
    append_tensor(out, leaf_.dtype, shape, items_.data.get() + offset_, style);
    offset_ += format::byte_size(leaf_.dtype, shape);
    return;
  }
  out += '[';
  for (int64_t i = 0; i < lists[0]; ++i) {
    if (i > 0) out += style.is_json ? "," : ", ";
    append_pieces(out, lists.subspan(1), style);
  }
  out += ']';
}

}  // namespace tdstore::convert
