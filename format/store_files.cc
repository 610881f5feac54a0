#include "format/store_files.h"

#include <fmt/format.h>

#include "format/sealed_json.h"

namespace tdstore::format {

std::string late_prefix(int64_t table) { return fmt::format("late.{}.", table); }
std::string consumer_prefix(int64_t number) { return fmt::format("consumer.{}.", number); }

std::string write_attrs(const Attrs& attrs) {
  Json values = Json::object();
  for (const auto& [name, json] : attrs) values.add(name, Json::parse(json));
  return seal(Json::object().add("attrs", std::move(values)));
}

Attrs parse_attrs(std::string_view text) {
  const Json body = unseal(Json::parse(text));
  Attrs attrs;
  for (const Json& value : body.at("attrs").as_object()) attrs[value.name] = value.dump();
  return attrs;
}

}  // namespace tdstore::format
