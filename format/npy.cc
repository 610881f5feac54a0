#include "format/npy.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

constexpr auto kNpyTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"b1", DType::boolean},
    {"u1", DType::uint8},
    {"i1", DType::int8},
    {"u2", DType::uint16},
    {"i2", DType::int16},
    {"u4", DType::uint32},
    {"i4", DType::int32},
    {"u8", DType::uint64},
    {"i8", DType::int64},
    {"f2", DType::float16},
    {"f4", DType::float32},
    {"f8", DType::float64},
    {"c8", DType::complex64},
    {"c16", DType::complex128},
});

// The header is a Python literal, which for a plain array is JSON in other punctuation.
Json parse_python_literal(std::string_view literal) {
  std::string json;
  bool in_string = false;
  for (const char c : literal) {
    if (c == '\'' || c == '"') {
      in_string = !in_string;
      json += '"';
    } else if (in_string) {
      json += c;
    } else if (c == ')' || c == '}') {
      if (json.ends_with(',')) json.pop_back();
      json += c == ')' ? ']' : c;
    } else if (c != ' ' && c != 'L') {  // Python 2 marked its long integers
      json += c == '(' ? '[' : c == 'T' ? 't' : c == 'F' ? 'f' : c;
    }
  }
  return Json::parse(json);
}

}  // namespace

NpyHeader parse_npy_header(std::string_view start) {
  constexpr size_t kLengthAt = kNpyMagic.size() + 2;
  if (start.size() < kLengthAt + 4 || !start.starts_with(kNpyMagic))
    fail<Malformed>("it does not begin as a NumPy array does");
  const int version = static_cast<uint8_t>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3) fail<Malformed>("it has NumPy's format version {}", version);
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, start.data() + kLengthAt, length_bytes);
  const std::string_view literal = start.substr(kLengthAt + length_bytes, length);
  NpyHeader header{.data_offset = static_cast<int64_t>(kLengthAt + length_bytes + length)};
  if (literal.starts_with("{'descr': [")) {
    header.descr = "record";
    return header;
  }
  if (literal.size() != length) fail<Malformed>("its header is cut short or too long");
  const Json fields = parse_python_literal(literal);
  header.shape = parse_shape(fields.at("shape"));
  header.is_fortran_order = fields.at("fortran_order").as_bool();
  header.descr = fields.at("descr").as_string();
  header.is_big_endian = header.descr.starts_with('>');
  const std::string_view type = std::string_view(header.descr).substr(header.descr.empty() ? 0 : 1);
  for (const auto& [name, dtype] : kNpyTypes) {
    if (name == type) header.dtype = dtype;
  }
  if (header.dtype) byte_size(*header.dtype, header.shape);
  if (type.starts_with('U')) {
    std::from_chars(type.data() + 1, type.data() + type.size(), header.characters);
    byte_size(DType::uint32, with_rows(header.characters, header.shape));
  }
  return header;
}

std::optional<std::string> write_npy_header(DType dtype, const Shape& shape) {
  const auto* type =
      std::ranges::find_if(kNpyTypes, [&](const auto& known) { return known.second == dtype; });
  if (type == kNpyTypes.end()) return std::nullopt;
  std::string sizes;
  for (const int64_t size : shape) sizes += fmt::format("{}, ", size);
  std::string literal = fmt::format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}), }}",
                                    dtype_size(dtype) == 1 ? '|' : '<', type->first, sizes);
  constexpr size_t kPrefixBytes = kNpyMagic.size() + 4;
  literal.append(63 - (kPrefixBytes + literal.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length{1, 0, static_cast<char>(literal.size() & 0xFF),
                                       static_cast<char>(literal.size() >> 8)};
  return std::string(kNpyMagic) + version_and_length + literal;
}

}  // namespace tdstore::format
