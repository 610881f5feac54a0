#include "tdstore/subset.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <gtest/gtest.h>

namespace tdstore {
namespace {

// Twenty episodes of five steps. Every second one ends with a reward.
Store rewarded_episodes() {
  const at::Tensor step = at::arange(100, at::kLong);
  Store store = temporary();
  store.extend(TensorDict({{"step", step},
                           {{"next", "reward"}, step.remainder(10).eq(9).mul(0.1)},
                           {{"next", "done"}, step.remainder(5).eq(4)}},
                          {100}));
  return store;
}

TEST(Subsets, ChooseRowsAndFollowUpdates) {
  Store store = rewarded_episodes();
  const Subset good = store.subset({.where = {{{"next", "reward"}, "==", 0.1}}});
  EXPECT_TRUE(good.ids().equal(at::arange(9, 100, 10, at::kLong)));
  EXPECT_TRUE(good.sample(32).get("step").remainder(10).eq(9).all().item<bool>());
  EXPECT_EQ(good[-1].get("step").item<int64_t>(), 99);
  EXPECT_TRUE(good.take(at::arange(2, at::kLong)).get("step").equal(good[Slice{0, 2}].get("step")));
  EXPECT_EQ(good.subset({.where = {{"step", "in", {9, 10, 19}}}}).size(), 2);

  const Subset won = store.subset({.last_step = {{{{"next", "reward"}, ">", 0}}}, .newest = 50});
  EXPECT_EQ(won.size(), 25);
  store.update(at::full({1}, 54, at::kLong),
               TensorDict({{{"next", "reward"}, at::full({1}, 1.0)}}, {1}));
  EXPECT_EQ(won.episodes().size(), 6);
  EXPECT_THROW(store.subset({.where = {{"reward", ">", 0}}}), MissingKeyError);
  EXPECT_THROW(store.subset({.newest = 0}).sample(1), EmptyError);
}

TEST(Subsets, LeaveOutHiddenRows) {
  Store store = rewarded_episodes();
  const Subset visible = store.subset({});
  EXPECT_EQ(store.hide(at::arange(10, 100, at::kLong).reshape({9, 10})), 90);
  EXPECT_EQ(store.hide({.ids = {10}, .episodes = {0}}), 5);
  EXPECT_TRUE(visible.ids().equal(at::arange(5, 10, at::kLong)));
  EXPECT_EQ(store.sample(200).get("step").min().item<int64_t>(), 5);
  EXPECT_EQ(store.sample(200).get("step").max().item<int64_t>(), 9);
  EXPECT_EQ(store.size(), 100);
  EXPECT_EQ(store.unhide({.ids = {4, 5}}), 1);
  EXPECT_EQ(store.episodes()[0].hidden_rows, 4);
  EXPECT_EQ(store.unhide(store.hidden_ids()), 94);
  EXPECT_EQ(visible.size(), 100);
  EXPECT_THROW(store.hide({.ids = {100}}), OutOfRangeError);
  EXPECT_THROW(store.hide(at::full({1}, 1.0)), ArgumentError);
}

TEST(Subsets, SplitAndGiveStatistics) {
  std::optional<Store> store = rewarded_episodes();
  const TensorDict stats = store->stats({.keys = {"step"}, .quantiles = {0.5}});
  EXPECT_EQ(stats.get({"step", "q50"}).item<double>(), 49.5);
  const std::vector<Subset> sides = store->split({0.5, 0.5});
  store.reset();  // the subsets keep it open
  EXPECT_EQ(sides[0].size() + sides[1].size(), sides[0].store().size());
  EXPECT_EQ(sides[1].stats().get({"next", "done", "mean"}).item<float>(), 0.2F);
}

}  // namespace
}  // namespace tdstore
