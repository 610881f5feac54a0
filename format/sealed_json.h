// JSON files that carry a checksum of their own contents.
#pragma once

#include <string>

#include "format/json.h"

namespace tdstore::format {

// Never zero. It covers the compact form, so that an editor's spacing does not matter.
uint64_t content_id(const Json& body);

// The file's text, which has the body's members and then "checksum".
std::string seal(Json body);
// The body again. Throws Malformed if it does not match its checksum.
Json unseal(Json file);

}  // namespace tdstore::format
