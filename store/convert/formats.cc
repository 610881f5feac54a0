#include "store/convert/formats.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "format/text.h"

namespace tdstore::convert {
namespace {

constexpr std::array kFormatNames{"memmap",  "tdz",  "npz",  "safetensors", "jsonl",
                                  "torchrl", "hdf5", "zarr", "parquet",     "lerobot"};
constexpr std::string_view kFormatList =
    "memmap, tdz, npz, safetensors, jsonl, torchrl, hdf5, zarr, parquet or lerobot";

}  // namespace

Format parse_format(std::string_view name) {
  const auto* found = std::ranges::find(kFormatNames, name);
  if (found == kFormatNames.end())
    fail<ArgumentError>("{} is not a format; choose {}", quote(name), kFormatList);
  return static_cast<Format>(found - kFormatNames.begin());
}

std::string_view name_of(Format format) { return kFormatNames.at(static_cast<size_t>(format)); }

Format format_of(const Path& destination) {
  std::string extension = destination.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  if (extension == ".ndjson") return Format::jsonl;
  if (extension == ".h5") return Format::hdf5;
  for (const Format format : {Format::tdz, Format::npz, Format::safetensors, Format::jsonl,
                              Format::hdf5, Format::zarr, Format::parquet}) {
    if (extension == fmt::format(".{}", name_of(format))) return format;
  }
  // "run-0.5" has no extension, and "rows.csv" must not become a folder.
  if (extension.size() < 2 || std::isalpha(static_cast<unsigned char>(extension[1])) == 0)
    return Format::memmap;
  fail<ArgumentError>("the extension of {} names no format; give format= (--format): {}",
                      quote(destination.native()), kFormatList);
}

}  // namespace tdstore::convert
