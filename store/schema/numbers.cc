#include "store/schema/numbers.h"

#include <array>
#include <atomic>
#include <complex>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "store/schema/cast.h"

namespace tdstore::core {
namespace {

template <class Element, class Convert = std::identity>
TDSTORE_WIDE_LOOP void convert_each(const std::byte* data, std::span<double> out,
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
  static std::array<std::atomic<const std::vector<float>*>, 256> tables;
  auto& known = tables[static_cast<uint8_t>(dtype)];
  if (known.load() == nullptr) {
    std::vector<Code> codes(size_t{1} << 8 * sizeof(Code));
    std::iota(codes.begin(), codes.end(), 0);
    auto table = std::make_unique<std::vector<float>>(codes.size());
    cast(dtype, codes.data(), DType::float32, table->data(), std::ssize(codes));
    const std::vector<float>* none = nullptr;
    if (known.compare_exchange_strong(none, table.get()))
      (void)table.release();  // NOLINT(bugprone-unused-return-value): `tables` has it
  }
  convert_each<Code>(data, out,
                     [values = known.load()->data()](Code code) { return values[code]; });
}

}  // namespace

bool is_whole_number(DType dtype) {
  return dtype == DType::boolean || can_cast(dtype, DType::int64);
}
bool is_real(DType dtype) { return is_whole_number(dtype) || is_float(dtype); }
bool is_number(DType dtype) { return is_real(component(dtype)); }

void to_doubles(DType dtype, const std::byte* data, std::span<double> out) {
  switch (dtype) {
    case DType::boolean:
      return convert_each<uint8_t>(data, out, [](uint8_t byte) { return byte != 0; });
    case DType::uint8: return convert_each<uint8_t>(data, out);
    case DType::int8: return convert_each<int8_t>(data, out);
    case DType::uint16: return convert_each<uint16_t>(data, out);
    case DType::int16: return convert_each<int16_t>(data, out);
    case DType::uint32: return convert_each<uint32_t>(data, out);
    case DType::int32: return convert_each<int32_t>(data, out);
    case DType::uint64: return convert_each<uint64_t>(data, out);
    case DType::int64: return convert_each<int64_t>(data, out);
    case DType::float32: return convert_each<float>(data, out);
    case DType::float64: return convert_each<double>(data, out);
    default: break;
  }
  if (is_real(dtype))
    return (dtype_size(dtype) == 1 ? look_up<uint8_t> : look_up<uint16_t>)(dtype, data, out);
  std::vector<double> parts(2 * out.size());
  cast(dtype, data, DType::complex128, parts.data(), std::ssize(out));
  for (size_t i = 0; i < out.size(); ++i)
    out[i] = std::abs(std::complex(parts[2 * i], parts[2 * i + 1]));
}

}  // namespace tdstore::core
