#include "format/sealed_json.h"

#include "format/checksum.h"

namespace tdstore::format {
namespace {

std::string id_text(uint64_t id) { return fmt::format("{:016x}", id); }

}  // namespace

uint64_t content_id(const Json& body) { return checksum(body.dump()) | 1; }

std::string seal(Json body) {
  const uint64_t id = content_id(body);
  return body.add("checksum", Json::of_string(id_text(id))).dump() + "\n";
}

Json unseal(Json file) {
  const std::string recorded = file.at("checksum").as_string();
  std::erase_if(file.items, [](const Json& member) { return member.name == "checksum"; });
  if (recorded != id_text(content_id(file)))
    fail<Malformed>("its contents do not match its checksum");
  return file;
}

}  // namespace tdstore::format
