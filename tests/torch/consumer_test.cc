#include "tdstore/consumer.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include "tdstore/prefetch.h"

namespace tdstore {
namespace {

Store six_rows(const StoreOptions& options = {}) {
  Store store = temporary(options);
  store.extend(TensorDict({{"step", at::arange(6, at::kLong)}}, {6}));
  return store;
}

TEST(Consumers, FillAndThenTakeWhatIsFilled) {
  Store store =
      six_rows({.capacity = 6, .consumers = {"score", "train"}, .write_timeout = Seconds(0)});
  store.add_late_keys(TensorDict({{"reward", at::zeros({})}}, {}));
  EXPECT_THROW(store.add(store[0]), FullError);
  EXPECT_THROW(store.get(at::arange(1, at::kLong), {"reward"}), NotFilledError);
  store.finish();
  Consumer trainer(store, "train", 6, {.needs = {"reward"}});
  EXPECT_THROW(trainer.take(Seconds(0)), EmptyError);
  for (const TensorDict& batch : Consumer(store, "score", 4)) {
    const TensorDict rewards({{"reward", batch.get("step").mul(0.5)}}, batch.batch_size());
    EXPECT_TRUE(store.fill(batch.get("index"), rewards).all().item<bool>());
    EXPECT_FALSE(store.fill(batch.get("index"), rewards).any().item<bool>());
  }
  EXPECT_TRUE(store.filled(at::arange(6, at::kLong), "reward").all().item<bool>());
  EXPECT_TRUE(trainer.take()->get("reward").equal(at::arange(6, at::kFloat).mul(0.5)));
  EXPECT_EQ(trainer.release(at::arange(2, at::kLong)), 2);
  EXPECT_TRUE(trainer.take()->get("deliveries").eq(2).all().item<bool>());
  EXPECT_FALSE(trainer.take());
  EXPECT_EQ(store.consumers().at(1).done, 6);
}

TEST(Consumers, AreAcknowledgedByAPrefetchOnlyForWhatItsCallerHasPassed) {
  const Store store = six_rows();
  Consumer consumer(store, "work", 2);
  Prefetcher ahead = prefetch(consumer, {.depth = 4});
  ahead.next();
  EXPECT_EQ(ahead.next()->get("step")[0].item<int64_t>(), 2);
  ahead.close();  // while its thread waits for more rows
  const ConsumerStatus status = store.consumers().at(0);
  EXPECT_EQ(std::tuple(status.done, status.held, status.waiting), std::tuple(2, 2, 2));
}

TEST(Queues, PassItemsAndEmptyOnes) {
  Queue queue({.maxsize = 2});
  const TensorDict item({{"x", at::arange(3, at::kLong)}}, {3});
  queue.put(item);
  Queue({.path = queue.path()}).put(std::nullopt);
  EXPECT_THROW(queue.put_nowait(item), FullError);
  queue.shutdown();
  EXPECT_TRUE(queue.get()->get("x").equal(item.get("x")));
  EXPECT_FALSE(queue.get());
  EXPECT_THROW(queue.get(), FinishedError);
}

TEST(RateLimits, MakeASamplerWait) {
  Store store = six_rows({.rate_limit = RateLimit{.min_size = 7}});
  UniformSampler sampler(store, 2);
  EXPECT_THROW(sampler.sample({}, Seconds(0)), EmptyError);
  store.add(store[0]);
  EXPECT_EQ(sampler.sample({}, Seconds(0)).get("step").numel(), 2);
}

}  // namespace
}  // namespace tdstore
