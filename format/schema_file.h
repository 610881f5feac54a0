// schema.json, and the entries of a schema wherever else they are written as JSON.
#pragma once

#include <string>
#include <string_view>

#include "format/json.h"
#include "tdstore/core/batch.h"

namespace tdstore::format {

Json write_entry(const core::Entry& entry);
core::Entry parse_entry(const Json& item);
Json write_entries(const core::Schema& schema);
core::Schema parse_entries(const Json& entries);  // which must make a whole schema

struct SchemaFile {
  std::string text;
  uint64_t id;  // never zero
};
SchemaFile write_schema(const core::Schema& schema);
// `id` receives what write_schema gave.
core::Schema parse_schema(std::string_view text, uint64_t& id);

// For the manifest too, which declares keys' dtypes and encodings.
int32_t parse_small_count(const Json& number);
[[noreturn]] void fail_unknown_part(std::string_view quoted_key, std::string_view what,
                                    std::string_view name);

}  // namespace tdstore::format
