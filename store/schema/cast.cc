#include "store/schema/cast.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <utility>
#include <vector>

namespace tdstore::core {
namespace {

using Overflow = std::optional<std::string>;

// A float of 8 or 16 bits. Codes are without the sign.
struct NarrowFloat {
  int bits;
  int mantissa_bits;
  int bias;
  uint32_t largest;
  uint32_t nan;       // if this is the sign bit, there is no negative zero
  bool has_infinity;  // the code after `largest`

  uint32_t sign_bit() const { return 1U << (bits - 1); }

  float decode(uint32_t code) const {
    const uint32_t magnitude = code & ~sign_bit();
    float value = std::numeric_limits<float>::infinity();
    if (code == nan || magnitude > largest + (has_infinity ? 1 : 0))
      return std::numeric_limits<float>::quiet_NaN();
    if (magnitude <= largest) {
      const int exponent = std::max(static_cast<int>(magnitude >> mantissa_bits), 1);
      value = std::ldexp(static_cast<float>(magnitude - ((exponent - 1) << mantissa_bits)),
                         exponent - bias - mantissa_bits);
    }
    return code == magnitude ? value : -value;
  }

  float decode_at(const void* elements, int64_t index) const {
    uint16_t code = 0;
    std::memcpy(&code, static_cast<const std::byte*>(elements) + index * bits / 8, bits / 8);
    return decode(code);
  }

  std::optional<uint32_t> encode(float value) const {
    if (std::isnan(value)) return nan;
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isinf(value)) return has_infinity ? std::optional(sign | (largest + 1)) : std::nullopt;
    const auto magnitude = std::bit_cast<uint32_t>(std::abs(value));
    const int own_exponent = std::max(static_cast<int>(magnitude >> 23), 1);
    const uint32_t mantissa = magnitude - ((own_exponent - 1) << 23);
    const int exponent = own_exponent - 127 + bias;
    const int shift = std::min(23 - mantissa_bits + std::max(1 - exponent, 0), 31);
    const uint32_t rounded =
        (mantissa + (1U << (shift - 1)) - 1 + ((mantissa >> shift) & 1)) >> shift;  // ties to even
    const uint32_t code = ((std::max(exponent, 1) - 1) << mantissa_bits) + rounded;
    if (code > largest) return std::nullopt;
    return code == 0 && nan == sign_bit() ? 0 : sign | code;
  }
};

std::optional<NarrowFloat> narrow_float(DType dtype) {
  switch (dtype) {
    case DType::float16: return {{16, 10, 15, 0x7BFF, 0x7E00, true}};
    case DType::bfloat16: return {{16, 7, 127, 0x7F7F, 0x7FC0, true}};
    case DType::float8_e5m2: return {{8, 2, 15, 0x7B, 0x7F, true}};
    case DType::float8_e4m3fn: return {{8, 3, 7, 0x7E, 0x7F, false}};
    case DType::float8_e5m2fnuz: return {{8, 2, 16, 0x7F, 0x80, false}};
    case DType::float8_e4m3fnuz: return {{8, 3, 8, 0x7F, 0x80, false}};
    default: return std::nullopt;
  }
}

bool is_integer(DType dtype) { return dtype >= DType::uint8 && dtype <= DType::int64; }
bool is_complex(DType dtype) { return dtype >= DType::complex32 && dtype <= DType::complex128; }

template <class Visitor>
auto visit_native(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::uint8: return visitor(uint8_t{});
    case DType::int8: return visitor(int8_t{});
    case DType::uint16: return visitor(uint16_t{});
    case DType::int16: return visitor(int16_t{});
    case DType::uint32: return visitor(uint32_t{});
    case DType::int32: return visitor(int32_t{});
    case DType::uint64: return visitor(uint64_t{});
    case DType::int64: return visitor(int64_t{});
    case DType::float32: return visitor(float{});
    default: return visitor(double{});
  }
}

template <class From, class To>
Overflow cast_native(const void* source, To* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    From value;  // NumPy arrays can be misaligned
    std::memcpy(&value, static_cast<const std::byte*>(source) + i * sizeof(From), sizeof(From));
    bool fits = false;
    if constexpr (std::is_floating_point_v<To>) {
      out[i] = static_cast<To>(value);
      fits = !std::isinf(out[i]) || std::isinf(value);
    } else if constexpr (std::is_integral_v<From>) {
      out[i] = static_cast<To>(+value);
      fits = std::in_range<To>(value);
    }
    if (!fits) return fmt::format("{}", value);
  }
  return std::nullopt;
}

}  // namespace

bool is_float(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || narrow_float(dtype);
}

DType component(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  if (dtype == DType::complex32) return DType::float16;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

float widen(DType narrow, const std::byte* element) {
  return narrow_float(narrow).value().decode_at(element, 0);
}

bool can_cast(DType from, DType to) {
  return from == to || (is_integer(from) && is_integer(to)) ||
         ((is_integer(from) || is_float(from)) && is_float(to)) ||
         (is_complex(from) && is_complex(to));
}

bool rounds_an_integer(DType from, const void* source, DType to, int64_t count) {
  if (!is_integer(from) || !is_float(to)) return false;
  int digits = to == DType::float32 ? std::numeric_limits<float>::digits
                                    : std::numeric_limits<double>::digits;
  if (const std::optional<NarrowFloat> narrow = narrow_float(to))
    digits = narrow->mantissa_bits + 1;
  if (dtype_size(from) * 8 <= digits) return false;
  return visit_native(from, [&]<class From>(From) {
    if constexpr (std::is_integral_v<From>) {
      for (int64_t i = 0; i < count; ++i) {
        From value;
        std::memcpy(&value, static_cast<const std::byte*>(source) + i * sizeof(From), sizeof(From));
        const auto bits = static_cast<uint64_t>(+value);
        const uint64_t magnitude = std::cmp_less(value, 0) ? -bits : bits;
        if (magnitude >> digits != 0 && magnitude >> std::countr_zero(magnitude) >> digits != 0)
          return true;
      }
    }
    return false;
  });
}

Overflow cast(DType from, const void* source, DType to, void* out, int64_t count) {
  if (is_complex(from)) return cast(component(from), source, component(to), out, 2 * count);
  if (const std::optional<NarrowFloat> narrow = narrow_float(from)) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = narrow->decode_at(source, i);
    return cast(DType::float32, values.data(), to, out, count);
  }
  if (const std::optional<NarrowFloat> narrow = narrow_float(to)) {
    std::vector<float> values(count);
    if (Overflow value = cast(from, source, DType::float32, values.data(), count)) return value;
    for (int64_t i = 0; i < count; ++i) {
      const std::optional<uint32_t> code = narrow->encode(values[i]);
      if (!code) return fmt::format("{}", values[i]);
      if (narrow->bits == 8) {
        static_cast<uint8_t*>(out)[i] = *code;
      } else {
        static_cast<uint16_t*>(out)[i] = *code;
      }
    }
    return std::nullopt;
  }
  return visit_native(from, [&]<class From>(From) {
    return visit_native(
        to, [&]<class To>(To) { return cast_native<From>(source, static_cast<To*>(out), count); });
  });
}

}  // namespace tdstore::core
