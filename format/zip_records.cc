#include "format/zip_records.h"

#include <algorithm>

namespace tdstore::format {
namespace {

constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kZip64Field = 1;
constexpr uint16_t kPaddingField = 0x6474;  // the one that tensordict uses
constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

// Each value's type gives its width.
template <class... Values>
std::string packed(Values... values) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
  return bytes;
}

// What an entry's two records share.
std::string zip_common_fields(const ZipEntry& entry, size_t extra_bytes) {
  constexpr uint16_t kUtf8Names = 1 << 11;
  constexpr uint16_t kStored = 0;
  constexpr uint32_t kFirstDayOf1980 = 0x21 << 16;  // so that equal rows give equal files
  return packed(kZip64Version, kUtf8Names, kStored, kFirstDayOf1980, entry.crc, kSeeZip64,
                kSeeZip64, static_cast<uint16_t>(entry.name.size()),
                static_cast<uint16_t>(extra_bytes));
}

}  // namespace

std::string_view zip_name_objection(std::string_view name) {
  if (name.size() > 0xFFFF) return "is too long for an archive";
  if (name.find('\0') != std::string_view::npos) return "has a NUL in it";
  std::string path = "/" + std::string(name) + "/";
  std::ranges::replace(path, '\\', '/');
  if (path.starts_with("//") || path.find("/../") != std::string::npos)
    return "names a path outside the archive";
  return {};
}

std::string write_zip_header(const ZipEntry& entry) {
  constexpr size_t kFixedBytes = 30 + 20 + 4;
  const size_t padding = -(entry.header_offset + kFixedBytes + entry.name.size()) % 64;
  const std::string extra = packed(kZip64Field, uint16_t{16}, entry.bytes, entry.bytes,
                                   kPaddingField, static_cast<uint16_t>(padding)) +
                            std::string(padding, '\0');
  return "PK\3\4" + zip_common_fields(entry, extra.size()) + entry.name + extra;
}

std::string write_zip_directory(const std::vector<ZipEntry>& entries, int64_t offset) {
  constexpr uint16_t kMadeOnUnix = 3 << 8 | kZip64Version;
  constexpr uint32_t kOrdinaryFile = 0100644U << 16;
  constexpr uint16_t kNone = 0;  // of comments, other disks and attributes
  std::string records;
  for (const ZipEntry& entry : entries) {
    const std::string extra =
        packed(kZip64Field, uint16_t{24}, entry.bytes, entry.bytes, entry.header_offset);
    records += "PK\1\2" + packed(kMadeOnUnix) + zip_common_fields(entry, extra.size()) +
               packed(kNone, kNone, kNone, kOrdinaryFile, kSeeZip64) + entry.name + extra;
  }
  const int64_t bytes = std::ssize(records);
  const int64_t count = std::ssize(entries);
  if (count > 0) {  // NumPy knows an empty archive by its first bytes
    records += "PK\6\6" + packed(int64_t{44}, kMadeOnUnix, kZip64Version, uint32_t{0}, uint32_t{0},
                                 count, count, bytes, offset);
    records += "PK\6\7" + packed(uint32_t{0}, offset + bytes, uint32_t{1});
  }
  const auto short_count = static_cast<uint16_t>(std::min<int64_t>(count, 0xFFFF));
  const auto shortened = [](int64_t value) {
    return static_cast<uint32_t>(std::min<int64_t>(value, kSeeZip64));
  };
  return records + "PK\5\6" +
         packed(kNone, kNone, short_count, short_count, shortened(bytes), shortened(offset), kNone);
}

}  // namespace tdstore::format
