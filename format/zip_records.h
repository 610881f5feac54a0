// The records around the uncompressed entries of a zip64 archive. libzip reads archives for us, but
// it writes one entry after another and cannot align them, while an export fills all of its entries
// together, row by row, at offsets that let a reader map them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tdstore::format {

struct ZipEntry {
  std::string name;  // UTF-8
  int64_t bytes = 0;
  int64_t header_offset = 0;
  uint32_t crc = 0;
};

// Why an archive must not have an entry of this name, or nothing if it may.
std::string_view zip_name_objection(std::string_view name);

// Padded, so that the entry's bytes start on a multiple of 64. The CRC does not change its length.
std::string write_zip_header(const ZipEntry& entry);

// The central directory and the end records, which start at `offset`.
std::string write_zip_directory(const std::vector<ZipEntry>& entries, int64_t offset);

}  // namespace tdstore::format
