#include "store/samplers/encoded_frames.h"

#include "format/shape.h"

namespace tdstore::core {

std::optional<Plan> EncodedFrames::keep(std::optional<Plan> plan) {
  if (!plan) return plan;
  decoded_ = plan->batch.schema;
  if (std::ranges::none_of(plan->lines, [](const auto& line) { return line.keys->has_encoded; }))
    return plan;
  Schema decoded = *decoded_;
  Schema copied = decoded;
  for (Plan::Line& line : plan->lines) {
    Selection& keys = lines_.emplace_back(Selection{.schema = line.keys->schema, .leaves = {}});
    for (Selection::Leaf leaf : line.keys->leaves) {
      Entry& entry = decoded[leaf.position];
      leaf.stays_encoded = (entry.jpeg || entry.compress) && leaf.dense_bytes() > 0;
      keys.add(leaf);
      if (!leaf.stays_encoded) continue;
      entry.frames = format::byte_size(entry.dtype, entry.shape) / leaf.coding->unit_bytes;
      copied[leaf.position] = {.name = entry.name,
                               .parent = entry.parent,
                               .shape = {entry.frames},
                               .kind = Entry::Kind::value,
                               .rank = 1};
    }
    line.keys = &keys;
  }
  decoded_ = std::make_shared<Schema>(std::move(decoded));
  plan->batch.schema = std::make_shared<Schema>(std::move(copied));
  return plan;
}

Batch EncodedFrames::describe(Batch batch) const {
  batch.schema = decoded_;
  return batch;
}

Batch draw_encoded(Session& session, Policy& policy, Draws draws, int64_t count) {
  struct Keeping : Policy {
    explicit Keeping(Policy& given) : inner(given) {}
    std::optional<Plan> plan(const Request& request) override {
      return frames.keep(inner.plan(request));
    }
    Mass mass(Session& session) override { return inner.mass(session); }

    Policy& inner;
    EncodedFrames frames;
  } keeping(policy);
  return keeping.frames.describe(draw_batch(session, keeping, draws, count, 1, {}));
}

}  // namespace tdstore::core
