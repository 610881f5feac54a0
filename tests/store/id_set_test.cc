#include "store/subsets/id_set.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/scratch.h"

namespace tdstore::core {
namespace {

void expect_same_ids(const IdSet& ids, const std::set<int64_t>& model, int64_t from) {
  const std::vector<int64_t> all(model.begin(), model.end());
  ASSERT_EQ(ids.size(), std::ssize(all));
  std::vector<int64_t> selected(all.size());
  std::iota(selected.begin(), selected.end(), 0);
  ids.select(selected);
  ASSERT_EQ(selected, all);
  ASSERT_EQ(ids.list({0, INT64_MAX}), all);
  ASSERT_EQ(ids.contains(from), model.contains(from));
  const auto later = std::ranges::lower_bound(all, from);
  ASSERT_EQ(ids.count_below(from), later - all.begin());
  ASSERT_EQ(ids.list({from, INT64_MAX}, 3),
            std::vector(later, later + std::min<int64_t>(3, all.end() - later)));
}

TEST(IdSet, AgreesWithAPlainSetAsItsRangeSlidesAndGrows) {
  for (int64_t trial = 0; trial < testing::trials(40); ++trial) {
    std::mt19937_64 random(testing::first_seed() + trial);
    const auto below = [&](int64_t count) { return static_cast<int64_t>(random() % count); };
    const int64_t capacity = 1 + below(int64_t{2} << trial % 11);
    const int64_t one_in = 1 + below(int64_t{1} << trial % 8);
    IdSet ids;
    std::set<int64_t> model;
    IdRange range{0, 0};
    for (int step = 0; step < 100; ++step) {
      const int64_t head = range.stop;
      range.stop += step % 40 == 39 ? int64_t{1} << 40 : below(200);
      range.start = std::max(range.start, range.stop - capacity);
      ids.slide_to(range);
      model.erase(model.begin(), model.lower_bound(range.start));
      std::vector<uint8_t> flags;
      for (int64_t id = std::max(head, range.start); id < range.stop; ++id) {
        if (flags.emplace_back(below(one_in) == 0) != 0) model.insert(id);
      }
      ids.set(range.stop - std::ssize(flags), flags);
      for (int flips = 0; flips < 5 && range.size() > 0; ++flips) {
        const int64_t id = range.start + below(range.size());
        const bool is_in = below(2) == 0;
        ASSERT_EQ(ids.set(id, is_in), is_in ? model.insert(id).second : model.erase(id) > 0);
      }
      ASSERT_NO_FATAL_FAILURE(
          expect_same_ids(ids, model, range.start - 2 + below(range.size() + 4)));
    }
  }
}

TEST(IdSet, TheDigestDependsOnTheIdsAlone) {
  const auto digest = [](IdRange range, const std::vector<int64_t>& members) {
    IdSet ids;
    ids.slide_to(range);
    for (const int64_t id : members) ids.set(id, true);
    return ids.digest();
  };
  EXPECT_EQ(digest({0, 1000}, {70, 500}), digest({69, 501}, {500, 70}));
  EXPECT_NE(digest({0, 1000}, {70, 500}), digest({0, 1000}, {70, 501}));
  EXPECT_NE(digest({0, 1000}, {70, 500}), digest({0, 1000}, {70 + 64, 500}));
}

}  // namespace
}  // namespace tdstore::core
