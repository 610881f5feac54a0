#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "tdstore/prefetch.h"
#include "tdstore/samplers.h"

namespace tdstore {
namespace {

// Ten steps of each of two environments, the last of them done.
Store two_episodes() {
  const at::Tensor step = at::arange(10, at::kLong).expand({2, 10});
  Store store = temporary();
  store.extend_streams(TensorDict({{"step", step},
                                   {{"next", "step"}, step.add(1)},
                                   {{"next", "reward"}, at::ones({2, 10})},
                                   {{"next", "done"}, step.eq(9)}},
                                  {2, 10}),
                       step.ge(1));
  return store;
}

TEST(Samplers, EpisodesAreListedAndSliced) {
  const Store store = two_episodes();
  EXPECT_EQ(store.episodes().at(1), (Episode{9, 9, true, true, 0, 9, 17}));
  EXPECT_TRUE(store.episode(9).get("step").equal(at::arange(1, 10, at::kLong)));
  EXPECT_TRUE(store.episode_ids(9).equal(at::arange(9, 18, at::kLong)));
  const TensorDict slices = SliceSampler(store, 5, {.length = {4}}).sample();
  EXPECT_EQ(slices.batch_size(), (Shape{5, 4}));
  EXPECT_TRUE(slices.get("step").diff().eq(1).all().item<bool>());
}

TEST(Samplers, AnEpochEndsAndTransitionsSpanSteps) {
  const Store store = two_episodes();
  UniformSampler sampler(store, 4, {.replacement = false, .n_step = NStep{.steps = 3, .gamma = 1}});
  int64_t seen = 0;
  for (const TensorDict& batch : sampler) {
    seen += batch.batch_size()[0];
    const at::Tensor steps = batch.get({"next", "step"}).sub(batch.get("step"));
    EXPECT_TRUE(steps.equal(batch.get("steps_to_next_obs")));
    EXPECT_TRUE(steps.to(at::kFloat).equal(batch.get({"next", "reward"})));
  }
  EXPECT_EQ(seen, 18);
  EXPECT_EQ(sampler.batches_per_epoch(), 5);
}

TEST(Samplers, WindowsAndGoalsStayInTheEpisode) {
  const Store store = two_episodes();
  const UniformOptions options{.replacement = false,
                               .shuffle = false,
                               .windows = {{"step", {-1, 2}}},
                               .future = Future{{{"next", "step"}}, 1.0}};
  UniformSampler sampler(store, 18, options, {.future_key = "goal"});
  const TensorDict batch = prefetch(sampler).next().value();
  const at::Tensor step = at::arange(1, 10, at::kLong).repeat(2);
  const at::Tensor wanted = step.unsqueeze(1).add(at::arange(-1, 3, 3, at::kLong));
  EXPECT_TRUE(batch.get("step").equal(wanted.clamp(1, 9)));
  EXPECT_TRUE(batch.get({"window_mask", "step"}).equal(wanted.eq(wanted.clamp(1, 9))));
  EXPECT_TRUE(batch.get({"goal", "next", "step"}).eq(10).all().item<bool>());
  EXPECT_TRUE(batch.get("steps_to_future").equal(step.neg().add(9)));
  EXPECT_THROW(PrioritizedSampler(store, 1, {.n_step = NStep{}, .windows = options.windows}),
               ArgumentError);
}

TEST(Steps, ShiftBroadcastsAndGetKeepsTheShape) {
  const Store store = two_episodes();
  const at::Tensor ids = at::arange(7, 11, 3, at::kLong);
  const auto [later, mask] = store.shift(ids.unsqueeze(1), at::arange(3, at::kInt));
  const TensorDict rows = store.get(later, {.keys = {"step"}, .keep_shape = true});
  EXPECT_EQ(rows.batch_size(), (Shape{2, 3}));
  EXPECT_TRUE(rows.get("step").equal(
      at::arange(3, at::kLong).add(ids.remainder(9).unsqueeze(1)).add(1).clamp_max(9)));
  EXPECT_EQ(mask.sum().item<int64_t>(), 5);
  const auto [episode, step] = store.locate(later);
  EXPECT_TRUE(episode.add(step).equal(later));
  EXPECT_EQ(episode[1][2].item<int64_t>(), 9);
  EXPECT_EQ(store.get(ids[0], GetOptions{.keep_shape = true}).batch_size(), Shape());
  // These calls are older than GetOptions.
  EXPECT_EQ(store.get(ids, {}).batch_size(), Shape{2});
  EXPECT_FALSE(store.get(ids, {{"step"}}).contains("next"));
}

TEST(Samplers, EachKindDrawsFromASubset) {
  const Store store = two_episodes();
  const Subset late = store.subset({.where = {{"step", ">", 6}}});
  const auto are_late = [](const at::Tensor& step) { return step.gt(6).all().item<bool>(); };
  EXPECT_TRUE(are_late(UniformSampler(late, 50).sample().get("step")));
  EXPECT_TRUE(are_late(PrioritizedSampler(late, 50).sample().get("step")));
  EXPECT_TRUE(are_late(SliceSampler(late, 50, {.length = {2}}).sample().get("step")));

  UniformSampler epochs(late, 4, {.replacement = false});
  EXPECT_EQ(epochs.batches_per_epoch(), 2);
  epochs.sample();
  UniformSampler resumed(late, 4, {.replacement = false});
  resumed.load_state_dict(epochs.state_dict());
  EXPECT_TRUE(resumed.sample().get("index").equal(epochs.sample().get("index")));
}

TEST(DTypes, GoFromLibTorchToAStoreAndBack) {
  const Store store =
      temporary({.dtypes = {{"x", dtype_of(at::kHalf)}}}, TensorDict({{"x", at::ones({2})}}, {}));
  EXPECT_EQ(store.schema().value().at("x").dtype, at::kHalf);
  EXPECT_EQ(scalar_type_of(DType::boolean), at::kBool);
  EXPECT_THROW(dtype_of(at::kQInt8), UnsupportedError);
}

TEST(Samplers, PrioritiesSteerDrawsAndASamplerMayOutliveItsStore) {
  std::optional<Store> store = two_episodes();
  PrioritizedSampler sampler(*store, 8, {.eps = 0}, {.seed = 1});
  EXPECT_EQ(sampler.batch_size(), 8);
  EXPECT_EQ(sampler.alpha(), 0.6);
  store->update_priority(at::arange(17, at::kLong), at::full({17, 1}, 0.0).requires_grad_());
  EXPECT_EQ(store->priorities(at::arange(18, at::kLong)).sum().item<float>(), 1);
  EXPECT_TRUE(sampler.sample().get("index").eq(17).all().item<bool>());
  EXPECT_THROW(store->update_priority(at::arange(3, at::kLong), at::ones({2})), ArgumentError);
  store.reset();
  EXPECT_THROW(sampler.sample(), ClosedError);
}

TEST(Samplers, AnyBatchIsUpdatedByItsIndex) {
  for (const Shape& size : {Shape{3}, Shape{3, 2}}) {  // the latter has two agents in a row
    Store store = temporary();
    store.add_episode(TensorDict({{"value", at::ones(size)}}, size));
    TensorDict slices = SliceSampler(store, 2, {.length = {4}, .pad = true}).sample();
    slices["value"].fill_(5);
    const at::Tensor is_live = store.update(slices["index"], slices.select({"value"}));
    EXPECT_TRUE(is_live.equal(at::arange(4).lt(3).expand({2, 4})));
    EXPECT_TRUE(store[Slice{}]["value"].equal(at::full(size, 5.0F)));

    const TensorDict drawn = store.sample(8);
    store.update(drawn["index"], drawn.select({"value"}).zero_());
    EXPECT_TRUE(store.get(drawn["index"]).equal(drawn.select({"value"})));
    EXPECT_THROW(store.get(at::arange(2).view({1, 2})), ArgumentError);
    EXPECT_THROW(store.get(at::zeros({1, 3}, at::kLong)), ArgumentError);
  }
}

TEST(Samplers, AnExpandedTensorTooLargeToCopyIsRefused) {
  const TensorDict huge({{"value", at::ones({1}).expand({int64_t{1} << 50})}}, Shape{});
  EXPECT_THROW(temporary().add(huge), SchemaError);
}

TEST(Samplers, RaggedRowsValuesAndSharedFramesComeBack) {
  Store store = temporary(
      {.encodings = {.ragged = {"tokens"}, .dedup = {{"pixels"}}, .compress = {"pixels"}}});
  const at::Tensor pixels = at::arange(4, at::kLong).unsqueeze(1).expand({4, 100});
  const ByteString bytes{std::byte{0}, std::byte{255}};
  TensorDict steps({{"pixels", pixels.slice(0, 0, 3)}, {{"next", "pixels"}, pixels.slice(0, 1)}},
                   {3});
  steps.set("tokens", Ragged({at::ones({2}), at::ones({0}), at::ones({3})}));
  steps.set("note", NonTensor::from_list({std::string("text"), bytes, JsonText{"[1]"}}));
  store.add_episode(steps);
  store.add(store[2]);

  const TensorDict all = store[Slice{}];
  EXPECT_TRUE(all.get({"next", "pixels"}).slice(0, 0, 3).equal(pixels.slice(0, 1)));
  EXPECT_EQ(all.get_non_tensor("note").as<std::string>(0), "text");
  EXPECT_EQ(all.get_non_tensor("note").as<ByteString>(1), bytes);
  EXPECT_EQ(all.get_non_tensor("note").as<JsonText>(3).text, "[1]");
  const Ragged tokens = SliceSampler(store, 2, {.length = {3}}).sample().get_ragged("tokens");
  EXPECT_EQ(tokens.padded().sizes(), (Shape{2, 3, 3}));
  EXPECT_TRUE(tokens.mask().equal(tokens.padded().eq(1)));
  EXPECT_THROW(store.add(store[0].set("note", NonTensor(Shape{1}))), SchemaError);
}

}  // namespace
}  // namespace tdstore
