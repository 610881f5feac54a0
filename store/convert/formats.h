// The names of the formats of export.
#pragma once

#include <string_view>

#include "tdstore/convert.h"

namespace tdstore::convert {

// Throws ArgumentError, which lists the names.
Format parse_format(std::string_view name);
std::string_view name_of(Format format);
// By its extension. Throws ArgumentError for one that names no format.
Format format_of(const Path& destination);

}  // namespace tdstore::convert
