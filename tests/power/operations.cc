#include "tests/power/operations.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

using core::Store;

// Many rows to a sector, rows across sectors, and batches large enough to go through pwrite.
constexpr std::array<int64_t, 4> kWideBytes{40, 300, 1100, TestRows::kWithEncodedKeys};

}  // namespace

Store open_store(const Path& path, Mode mode, std::optional<int64_t> capacity,
                 const Encodings& encodings) {
  return Store::open(
      path, mode, {.capacity = capacity, .encodings = encodings, .flush_interval = std::nullopt});
}

void require_verified(const Store& store) {
  for (const Problem& problem : store.verify().problems)
    require(false, "verify: {}", problem.message);
}

void Operations::require_writing_works(Store store) const {
  State expected = State::of(store);
  expected.values[expected.ids.stop++] = 1;
  if (expected.capacity) expected.evict_below(expected.ids.stop - *expected.capacity);
  store.add(TestRows({1}, wide_bytes_).row());
  store.close();
  const Store reader = open_store(store.path(), Mode::read);
  require(State::of(reader) == expected, "a write after recovery did not give {}",
          expected.describe());
  require(!reader.recovery(), "a closed store needs recovery");
  require_verified(reader);
}

Operations::Operations(Random chance, Path snapshot_path)
    : chance_(chance),
      snapshot_path_(std::move(snapshot_path)),
      wide_bytes_(kWideBytes[chance_.below(kWideBytes.size())]) {}

Encodings Operations::encodings() const { return TestRows::encodings_for(wide_bytes_); }

std::optional<int64_t> Operations::draw_capacity() {
  if (chance_.one_in(4)) return std::nullopt;
  return chance_.between(1, chance_.one_in(2) ? 12 : 80);
}

Operation Operations::draw(const State& now) {
  const int64_t percent = chance_.below(100);
  if (percent < 22 && now.ids.size() > 0) return update(now);
  if (percent < 58) return append(now);
  if (percent < 76) return {"flush", 17, &Store::flush, {.flushes = true}};
  if (percent < 85) return {"close", 27, &Store::close, {.flushes = true}};
  if (percent < 89) return clear(now);
  if (percent < 93) return set_attr();
  if (percent < 97) return resize(now);
  return {
      .name = "snapshot",
      .calls = 140,
      .run = [path = snapshot_path_](Store& store) { store.snapshot(path, {.overwrite = true}); },
      .is_snapshot = true};
}

Operation Operations::append(const State& now) {
  const int64_t most = now.capacity.value_or(40);
  const int64_t count = chance_.between(1, chance_.one_in(4) ? most : (most + 3) / 4);
  const TestRows rows = TestRows::range(next_value_, count, wide_bytes_);
  State evicted = now;
  if (now.capacity) evicted.evict_below(now.ids.stop + count - *now.capacity);
  State result = evicted;
  for (int64_t i = 0; i < count; ++i) result.values[result.ids.stop++] = next_value_++;
  // The first one also makes the columns.
  return {fmt::format("append {}", count),
          now.ids.stop == 0 ? 60 : 16,
          [rows](Store& store) { store.extend(rows.batch()); },
          {.states = {evicted, result}}};
}

Operation Operations::update(const State& now) {
  // Often only the newest rows, since an update of unflushed ones does not sync its undo record.
  const int64_t first =
      chance_.one_in(3) ? std::max(now.ids.start, now.ids.stop - 3) : now.ids.start;
  std::vector<int64_t> ids;
  for (int64_t tries = chance_.between(1, 6); tries > 0; --tries) {
    const int64_t id = chance_.between(first, now.ids.stop - 1);
    if (std::ranges::count(ids, id) == 0) ids.push_back(id);
  }
  const TestRows rows = TestRows::range(next_value_, std::ssize(ids), wide_bytes_);
  State result = now;
  for (const int64_t id : ids) result.values[id] = next_value_++;
  return {fmt::format("update {}", ids),
          10,
          [ids, rows](Store& store) { store.update(ids, rows.batch_update()); },
          {.states = {result}}};
}

Operation Operations::clear(const State& now) {
  State result = now;
  result.evict_below(now.ids.stop);
  return {"clear", 22, [](Store& store) { store.clear(); }, {.states = {result}, .flushes = true}};
}

Operation Operations::resize(const State& now) {
  State result = now;
  result.capacity = draw_capacity();
  if (result.capacity) result.evict_below(now.ids.stop - *result.capacity);
  return {.name = fmt::format("resize {}", result.capacity.value_or(0)),
          .calls = 130,
          .run = [capacity = result.capacity](Store& store) { store.resize(capacity); },
          .effect = {.states = {result}, .flushes = true},
          .replaces_folder = true};
}

Operation Operations::set_attr() {
  const std::string json = std::to_string(next_value_++);
  return {"set_attr",
          5,
          [json](Store& store) { store.set_attr("mark", json); },
          {.attrs = Attrs{{"mark", json}}}};
}

}  // namespace tdstore::testing
