#include "tools/cli/consumers.h"

#include <fmt/ranges.h>

namespace tdstore::cli {
namespace {

std::vector<std::string> awaited_keys(const ConsumerStatus& name) {
  std::vector<std::string> keys;
  for (const Key& key : name.waits_for) keys.push_back(key.to_string());
  return keys;
}

}  // namespace

std::string consumer_text(const ConsumerStatus& name) {
  std::string text =
      fmt::format("{}, {} done, {} held, {} waiting", counted(name.members, "member"), name.done,
                  name.held, name.waiting);
  if (name.skipped > 0) text += fmt::format(", {} skipped", name.skipped);
  if (!name.waits_for.empty())
    text += fmt::format("; waits for {}", fmt::join(awaited_keys(name), " and "));
  return text;
}

Json consumers_json(std::span<const ConsumerStatus> names) {
  Json list = Json::array();
  for (const ConsumerStatus& name : names) {
    Json keys = Json::array();
    for (const std::string& key : awaited_keys(name)) keys.items.push_back(json_text(key));
    list.items.push_back(Json::object()
                             .add("name", json_text(name.name))
                             .add("members", Json::of_int(name.members))
                             .add("done", Json::of_int(name.done))
                             .add("held", Json::of_int(name.held))
                             .add("waiting", Json::of_int(name.waiting))
                             .add("skipped", Json::of_int(name.skipped))
                             .add("position", Json::of_int(name.position))
                             .add("may_skip", Json::of_bool(name.may_skip))
                             .add("waits_for", std::move(keys)));
  }
  return list;
}

}  // namespace tdstore::cli
