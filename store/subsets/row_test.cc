#include "store/subsets/row_test.h"

#include <algorithm>

#include "format/golden_ratio.h"
#include "format/mix_bits.h"
#include "store/rows/driver.h"

namespace tdstore::core {
namespace {

void check_ids(const std::optional<std::vector<int64_t>>& ids, std::string_view option) {
  if (ids && !ids->empty() && std::ranges::min(*ids) < 0)
    fail<ArgumentError>("{}= takes ids, which are never negative, but has {}", option,
                        std::ranges::min(*ids));
}

void keep_common(std::optional<std::vector<int64_t>>& kept,
                 std::optional<std::vector<int64_t>> given) {
  if (!given) return;
  if (!std::ranges::is_sorted(*given)) std::ranges::sort(*given);
  if (kept)
    std::erase_if(*given, [&](int64_t id) { return !std::ranges::binary_search(*kept, id); });
  kept = std::move(given);
}

}  // namespace

void check_rule(const SubsetRule& rule) {
  if (rule.size() > format::kMaxSubsetDepth) {
    fail<ArgumentError>(
        "subsets of subsets can be {} deep at most; give several options to one call instead",
        format::kMaxSubsetDepth);
  }
  for (const SubsetOptions& options : rule) {
    std::ranges::for_each(options.where, check_condition);
    if (options.last_step) std::ranges::for_each(*options.last_step, check_condition);
    check_ids(options.ids, "ids");
    check_ids(options.episodes, "episodes");
    if (options.newest && *options.newest < 0)
      fail<ArgumentError>("newest= cannot be negative, but is {}", *options.newest);
    if (const auto& side = options.side;
        side && !(side->start >= 0 && side->start <= side->stop && side->stop <= 1)) {
      fail<ArgumentError>("a side of a split must lie within 0 to 1, but goes from {} to {}",
                          side->start, side->stop);
    }
  }
}

std::vector<Condition> all_of_where(const SubsetRule& rule) {
  std::vector<Condition> all;
  for (const SubsetOptions& options : rule)
    all.insert(all.end(), options.where.begin(), options.where.end());
  return all;
}

bool names_episodes(const SubsetOptions& options) {
  return options.last_step || options.episodes || options.side;
}

StoredConditions::StoredConditions(Session& session, std::span<const Condition> conditions)
    : session_(session) {
  if (conditions.empty()) return;
  keys_ = session.table_or_fail().select(keys_of(conditions));
  conditions_.emplace(*keys_->schema, conditions);
}

bool StoredConditions::test(const Reading& reading, std::span<const int64_t> ids,
                            std::span<uint8_t> passes) const {
  if (!conditions_ || ids.empty()) return true;
  if (keys_->late_tables.empty()) return test_filled(reading, ids, passes);
  // A row that lacks a tested key fails.
  const LateKeys::Needs fills(session_.late_keys(), keys_->late_tables, reading.window());
  std::vector<int64_t> filled;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (passes[i] != 0 && !fills.are_met(ids[i])) passes[i] = 0;
    if (passes[i] != 0) filled.push_back(ids[i]);
  }
  std::vector<uint8_t> verdicts(filled.size(), 1);
  if (!filled.empty() && !test_filled(reading, filled, verdicts)) return false;
  for (size_t next = 0; uint8_t& flag : passes) flag = flag != 0 ? verdicts[next++] : 0;
  return true;
}

bool StoredConditions::test_filled(const Reading& reading, std::span<const int64_t> ids,
                                   std::span<uint8_t> passes) const {
  Batch batch = allocate_batch(*keys_, std::ssize(ids));
  if (!session_.copy(reading, *keys_, ids, batch)) return false;
  conditions_->test(batch, passes);
  return true;
}

bool StoredConditions::keep_passing(const Reading& reading, std::vector<int64_t>& ids) const {
  if (!conditions_) return true;
  std::vector<uint8_t> passes(ids.size(), 1);
  if (!test(reading, ids, passes)) return false;
  size_t kept = 0;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (passes[i] != 0) ids[kept++] = ids[i];
  }
  ids.resize(kept);
  return true;
}

RowTest::RowTest(Session& session, const SubsetRule& rule)
    : session_(session), where_(session, all_of_where(rule)) {
  for (const SubsetOptions& options : rule) {
    keep_common(ids_, options.ids);
    keep_common(episodes_, options.episodes);
    if (!options.side) continue;
    // Each split of a split needs a hash of its own, even if it has the same seed.
    detail::SplitSide side = *options.side;
    side.seed = format::mix_bits(format::mix_bits(side.seed) + sides_.size() + 1);
    sides_.push_back(side);
  }
}

bool RowTest::keeps_episode(int64_t id) const {
  return std::ranges::all_of(sides_,
                             [id](const detail::SplitSide& side) {
                               const uint64_t hash = format::mix_bits(
                                   side.seed + static_cast<uint64_t>(id) * format::kGoldenRatio);
                               const double number = static_cast<double>(hash >> 11) * 0x1p-53;
                               return number >= side.start && number < side.stop;
                             }) &&
         (!episodes_ || std::ranges::binary_search(*episodes_, id));
}

bool RowTest::test(const Reading& reading, std::span<const int64_t> ids,
                   std::span<uint8_t> passes) const {
  std::ranges::fill(passes, 1);
  if (ids_) {
    auto next = ids_->begin();
    for (size_t i = 0; i < ids.size(); ++i) {
      if (next != ids_->end() && *next < ids[i]) next = std::lower_bound(next, ids_->end(), ids[i]);
      passes[i] = static_cast<uint8_t>(next != ids_->end() && *next == ids[i]);
    }
  }
  if (episodes_ || !sides_.empty()) {
    const Trail trail(session_.episodes(), reading);
    int64_t episode = kNoRow;
    bool is_kept = false;
    for (size_t i = 0; i < ids.size(); ++i) {
      const int64_t before = std::exchange(episode, trail.link(ids[i]).episode);
      if (episode != before) is_kept = keeps_episode(episode);
      if (!is_kept) passes[i] = 0;
    }
  }
  return std::ranges::count(passes, 1) == 0 || where_.test(reading, ids, passes);
}

}  // namespace tdstore::core
