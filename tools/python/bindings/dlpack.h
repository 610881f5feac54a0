// The part of the DLPack 1.x ABI that passes tensors to and from torch without linking it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "tdstore/dtype.h"

namespace tdstore::python::dlpack {

inline constexpr uint32_t kMajorVersion = 1;
inline constexpr int32_t kCpu = 1;

enum Code : uint8_t {
  kInt = 0,
  kUInt = 1,
  kFloat = 2,
  kBfloat = 4,
  kComplex = 5,
  kBool = 6,
  kFloat8E4m3fn = 10,
  kFloat8E4m3fnuz = 11,
  kFloat8E5m2 = 12,
  kFloat8E5m2fnuz = 13,
  kFloat8E8m0fnu = 14,
};

struct Type {
  bool operator==(const Type&) const = default;

  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
};

// In the order of DType. DLPack has no code for the rest, which travel as unsigned integers.
inline constexpr auto kCodes = std::to_array<uint8_t>(
    {kBool,       kUInt,           kInt,          kUInt,    kInt,          kUInt,
     kInt,        kUInt,           kInt,          kFloat,   kBfloat,       kFloat,
     kFloat,      kComplex,        kComplex,      kComplex, kFloat8E4m3fn, kFloat8E4m3fnuz,
     kFloat8E5m2, kFloat8E5m2fnuz, kFloat8E8m0fnu});
static_assert(kCodes.size() == static_cast<size_t>(DType::float8_e8m0fnu) + 1);

inline bool has_code(DType dtype) { return static_cast<size_t>(dtype) < kCodes.size(); }

inline Type type_of(DType dtype) {
  return {has_code(dtype) ? kCodes[static_cast<size_t>(dtype)] : uint8_t{kUInt},
          static_cast<uint8_t>(dtype_size(dtype) * 8), 1};
}

inline std::optional<DType> dtype_of(Type type) {
  for (size_t i = 0; i < kCodes.size(); ++i) {
    if (kCodes[i] == type.code && type_of(static_cast<DType>(i)) == type)
      return static_cast<DType>(i);
  }
  return std::nullopt;
}

// A capsule named "dltensor" points to a struct that begins with one of these.
struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t rank;
  Type type;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
};

struct ManagedTensor {
  uint32_t major_version;
  uint32_t minor_version;
  void* context;
  void (*deleter)(ManagedTensor* self);
  uint64_t flags;
  Tensor tensor;
};

// What the capsule torch.Tensor.__dlpack_c_exchange_api__ points to. Calls return 0, or set a
// Python error.
struct ExchangeApi {
  uint32_t major_version;
  uint32_t minor_version;
  const ExchangeApi* previous;
  void* allocate;
  void* export_managed;
  int (*import_managed)(ManagedTensor* tensor, void** object);  // takes ownership
  int (*describe)(void* object, Tensor* out);                   // borrows from the object
};

}  // namespace tdstore::python::dlpack
