#include "tools/cli/numbers.h"

#include <complex>
#include <cstring>
#include <map>
#include <numeric>
#include <vector>

#include "store/schema/cast.h"

namespace tdstore::cli {
namespace {

template <class Element, class Convert = std::identity>
TDSTORE_WIDE_LOOP void widen(const std::byte* data, std::span<double> out,
                             const Convert& convert = {}) {
  for (size_t i = 0; i < out.size(); ++i) {
    Element element;
    std::memcpy(&element, data + i * sizeof(element), sizeof(element));
    out[i] = static_cast<double>(convert(element));
  }
}

// A float of 8 or 16 bits, through a table of all its values.
template <class Code>
void look_up(DType dtype, const std::byte* data, std::span<double> out) {
  static std::map<DType, std::vector<float>> tables;
  std::vector<float>& table = tables[dtype];
  if (table.empty()) {
    std::vector<Code> codes(size_t{1} << 8 * sizeof(Code));
    std::iota(codes.begin(), codes.end(), 0);
    table.resize(codes.size());
    core::cast(dtype, codes.data(), DType::float32, table.data(), std::ssize(codes));
  }
  widen<Code>(data, out, [values = table.data()](Code code) { return values[code]; });
}

}  // namespace

bool is_real(DType dtype) {
  return dtype == DType::boolean || core::can_cast(dtype, DType::float64);
}

bool is_complex(DType dtype) { return core::can_cast(dtype, DType::complex128); }

void to_doubles(DType dtype, const std::byte* data, std::span<double> out) {
  switch (dtype) {
    case DType::boolean: return widen<uint8_t>(data, out, [](uint8_t byte) { return byte != 0; });
    case DType::uint8: return widen<uint8_t>(data, out);
    case DType::int8: return widen<int8_t>(data, out);
    case DType::uint16: return widen<uint16_t>(data, out);
    case DType::int16: return widen<int16_t>(data, out);
    case DType::uint32: return widen<uint32_t>(data, out);
    case DType::int32: return widen<int32_t>(data, out);
    case DType::uint64: return widen<uint64_t>(data, out);
    case DType::int64: return widen<int64_t>(data, out);
    case DType::float32: return widen<float>(data, out);
    case DType::float64: return widen<double>(data, out);
    default: break;
  }
  if (!is_complex(dtype))
    return (dtype_size(dtype) == 1 ? look_up<uint8_t> : look_up<uint16_t>)(dtype, data, out);
  std::vector<double> parts(2 * out.size());
  core::cast(dtype, data, DType::complex128, parts.data(), std::ssize(out));
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = std::abs(std::complex(parts[2 * i], parts[2 * i + 1]));
}

}  // namespace tdstore::cli
