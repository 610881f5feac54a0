// The header of NumPy's .npy file, which is what a .npz archive holds.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tdstore/dtype.h"
#include "tdstore/key.h"

namespace tdstore::format {

inline constexpr std::string_view kNpySuffix = ".npy";
// Enough of a file to hold any header that describes a plain array.
inline constexpr int64_t kMaxNpyHeaderBytes = 65'536;

struct NpyHeader {
  int64_t data_offset = 0;
  Shape shape{};
  std::string descr{};           // NumPy's name of the type, such as "<f4"
  std::optional<DType> dtype{};  // none for strings, objects, dates and records
  int64_t characters = -1;       // of each UTF-32 string, or -1 for any other type
  bool is_big_endian = false;
  bool is_fortran_order = false;
};

// `start` is the beginning of the file.
NpyHeader parse_npy_header(std::string_view start);

// None if NumPy has no such type.
std::optional<std::string> write_npy_header(DType dtype, const Shape& shape);

}  // namespace tdstore::format
