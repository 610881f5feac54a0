#include "store/samplers/layout.h"

#include <boost/container/static_vector.hpp>

#include "format/shape.h"

namespace tdstore::core {

namespace {

// A checkpoint may have an "index" of the user's own. It can be sampled all the same, and the row
// ids then take that key's place.
Keys keys_to_sample(Session& session, const SamplerOptions& options) {
  const Home& home = session.home();
  if (!home.is_checkpoint || !options.keys.empty() || options.index_key != format::kSlotKey ||
      !session.table()->whole().find(0, format::kSlotKey))
    return options.keys;
  home.warn(fmt::format(
      "samples of {} have row ids in place of its own key {}; pass another index_key= to get both",
      home.name(), quote_key(format::kSlotKey)));
  Keys keys;
  for (const Entry& entry : std::span(*session.table()->schema()).subspan(1)) {
    if (entry.parent == 0 && entry.name != format::kSlotKey) keys.emplace_back(entry.name);
  }
  return keys;
}

}  // namespace

Layout::Layout(Session& session, const SamplerOptions& options, Wanted wanted) {
  Table& table = session.table_or_fail();
  boost::container::static_vector<AddedKey, 6> added;
  boost::container::static_vector<int32_t*, 6> positions;
  const auto add = [&](bool applies, const std::optional<std::string>& name, DType dtype,
                       std::string_view option, int32_t& position) {
    if (!applies || !name) return;
    added.push_back({*name, dtype, option});
    positions.push_back(&position);
  };
  add(true, options.index_key, DType::int64, "index_key", index);
  add(wanted.weight, options.weight_key, DType::float32, "weight_key", weight);
  add(wanted.mask, options.mask_key, DType::boolean, "mask_key", mask);
  add(wanted.n_step, options.gamma_key, DType::float32, "gamma_key", gamma);
  add(wanted.n_step, options.steps_key, DType::int64, "steps_key", steps);
  add(wanted.future, options.future_steps_key, DType::int64, "future_steps_key", future_steps);
  selection = table.select(keys_to_sample(session, options), {added.data(), added.size()});
  auto next = static_cast<int32_t>(selection->schema->size() - added.size());
  for (int32_t* position : positions) *position = next++;
  repeats = format::byte_size(DType::uint8, selection->schema->front().shape);
}

Layout::Layout(Table& table, const Keys& keys, const std::optional<std::string>& index_key,
               const std::optional<std::string>& deliveries_key) {
  std::vector<AddedKey> added;
  if (index_key) added.push_back({*index_key, DType::int64, "index_key"});
  if (deliveries_key) added.push_back({*deliveries_key, DType::int64, "deliveries_key"});
  if (keys.empty() && added.empty())
    fail<ArgumentError>("the batches would have no key; name one in keys=, or keep index_key");
  // An added key may be asked for, and brings no stored one with it.
  selection = table.select(keys.empty() ? Keys{added[0].name} : keys, added);
  auto next = static_cast<int32_t>(selection->schema->size() - added.size());
  if (index_key) index = next++;
  if (deliveries_key) deliveries = next;
  repeats = format::byte_size(DType::uint8, selection->schema->front().shape);
}

int32_t add_group(Schema& schema, const std::string& name, std::string_view option, Shape shape) {
  if (std::any_of(schema.begin() + 1, schema.end(),
                  [&](const Entry& entry) { return entry.parent == 0 && entry.name == name; })) {
    fail<SchemaError>(
        "the batch has a key {} already, so the sampler's needs another name: pass {}=",
        quote(name), option);
  }
  schema.push_back({.name = name, .is_group = true, .shape = std::move(shape)});
  return static_cast<int32_t>(schema.size() - 1);
}

std::string advice_on_hidden(const Session& session, int64_t rows) {
  if (!session.has_late_keys()) return fmt::format("unhide() some of the {} hidden rows", rows);
  return fmt::format("fill() or unhide() some of the {} rows that lack a late key or are hidden",
                     rows);
}

void warn_of_endless_episodes(Session& session, std::string_view who, int64_t steps) {
  if (steps == 0 || !session.episodes().end_only_with_their_writers()) return;
  session.home().warn(
      fmt::format("a change of episode_key ends no episode of {}, so {} cannot draw the last {} "
                  "steps of an episode until its writer closes; call end_episode(), or create the "
                  "store with end_keys=",
                  session.home().name(), who, steps));
}

}  // namespace tdstore::core
