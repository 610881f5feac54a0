// On the fake device, or on the one that TDSTORE_DEVICE names.

#include "tdstore/prefetch.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <semaphore>

#include "store/torch/staging/stager.h"
#include "tdstore/params.h"
#include "tests/gpu/fake_device.h"

namespace tdstore {
namespace {

class Prefetch : public testing::Test {
 protected:
  static bool is_fake() { return std::getenv("TDSTORE_DEVICE") == nullptr; }
  static at::Device device() {
    if (is_fake()) install_fake_device();
    return at::Device(is_fake() ? "fake" : std::getenv("TDSTORE_DEVICE"));
  }

  // On a GPU, a copy must take long enough for a missing wait to show.
  static TensorDict numbered(int64_t start, int64_t stop) {
    const at::Tensor number = at::arange(start, stop);
    const at::Tensor pixels =
        number.to(at::kByte).unsqueeze(1).repeat({1, is_fake() ? 64 : 1 << 19});
    return TensorDict({{"number", number}, {{"next", "pixels"}, pixels}}, {stop - start});
  }

  // Makes what the current stream is given next run late, as all does on the fake device.
  static void keep_busy() {
    if (is_fake()) return;
    const at::Tensor square = at::ones({4096, 4096}, device());
    for (int i = 0; i < 4; ++i) square.mm(square);
  }

  static void expect_on_device(const TensorDict& moved, const TensorDict& expected) {
    EXPECT_EQ(moved.device(), at::Device(device().type(), 0));
    EXPECT_EQ(moved.get({"next", "pixels"}).device(), moved.device());
    EXPECT_TRUE(moved.to(at::kCPU).equal(expected));
  }

  static BatchSource growing(int64_t count) {
    return [count, next = int64_t{0}]() mutable {
      return ++next > count ? std::nullopt : std::optional(numbered(next, next + next * next));
    };
  }

  Prefetch() { store_.extend(numbered(0, 200)); }
  UniformSampler epoch() { return {store_, 32, {.replacement = false}, {.seed = 1}}; }

  void expect_the_epoch(const std::vector<TensorDict>& moved) {
    ASSERT_EQ(moved.size(), 7);
    UniformSampler twin = epoch();
    for (const TensorDict& batch : moved) expect_on_device(batch, twin.sample());
  }

  Store store_ = temporary();
  UniformSampler sampler_ = epoch();
};

TEST_F(Prefetch, TheConsumersStreamWaitsForTheCopy) {
  const at::Device first(device().type(), 0);
  const c10::StreamGuard guard(c10::impl::getDeviceGuardImpl(first.type())->getNewStream(first));
  UniformSampler twin = epoch();
  int64_t rows = 0;
  for (const TensorDict& batch : prefetch(sampler_, {device(), 1})) {
    expect_on_device(batch, twin.sample());
    rows += batch.size(0);
  }
  EXPECT_EQ(rows, 200);
}

TEST_F(Prefetch, ABufferIsNotRefilledBeforeItsCopyEnds) {
  std::vector<TensorDict> unread;
  for (const TensorDict& batch : prefetch(sampler_, {device(), 4})) unread.push_back(batch);
  expect_the_epoch(unread);
}

TEST_F(Prefetch, ADroppedBatchIsNotOverwrittenWhileWorkOnItIsPending) {
  std::vector<TensorDict> results;
  for (const TensorDict& batch : prefetch(sampler_, {device(), 1})) {
    keep_busy();
    results.push_back(batch.clone());
  }
  expect_the_epoch(results);
}

TEST_F(Prefetch, ABatchOutlivesItsPrefetcher) {
  const std::optional<TensorDict> batch = prefetch(sampler_, {device(), 1}).next();
  expect_on_device(*batch, epoch().sample());
}

TEST_F(Prefetch, BatchesOfAnySourceMayGrow) {
  std::vector<TensorDict> unread;
  for (const TensorDict& batch : prefetch(growing(8), {device()})) unread.push_back(batch);
  ASSERT_EQ(unread.size(), 8);
  const BatchSource twin = growing(8);
  for (const TensorDict& batch : unread) expect_on_device(batch, *twin());
}

TEST_F(Prefetch, EveryKindOfEntryArrives) {
  TensorDict given = numbered(0, 2);
  given.set("strided", at::arange(6).view({3, 2}).t()).set("empty", at::ones({2, 0}));
  given.set("ragged", Ragged({at::ones({1}), at::arange(3.0)}));
  given.set("lazy", lazy_stack({numbered(0, 1)[0], numbered(1, 2)[0]}));
  expect_on_device(*prefetch([&] { return given; }, {device()}).next(), given);
}

TEST_F(Prefetch, OneForEachEpochTakesNoNewStream) {
  if (!is_fake()) GTEST_SKIP() << "only the fake device counts";
  std::vector<int64_t> streams;
  for (int pass = 0; pass < 3; ++pass) {
    prefetch(growing(2), {.device = device()}).next();
    streams.push_back(fake_device_counts().streams);
  }
  EXPECT_THAT(streams, testing::Each(streams[0]));
}

TEST_F(Prefetch, TheThreadGoesOnWhileTheCallerCapturesAGraph) {
  if (!is_fake()) GTEST_SKIP() << "on_device.py captures a real graph";
  Dl_info fake_library{};
  ASSERT_NE(::dladdr(reinterpret_cast<void*>(&cuThreadExchangeStreamCaptureMode), &fake_library),
            0);
  cuda_driver = fake_library.dli_fname;
  const at::Device fake = device();
  fake_device_capture(true);
  std::vector<TensorDict> moved;
  EXPECT_NO_THROW(for (const TensorDict& batch : prefetch(growing(3), {.device = fake}))
                      moved.push_back(batch));
  fake_device_capture(false);
  ASSERT_EQ(moved.size(), 3);
  expect_on_device(moved[2], numbered(3, 12));
}

TEST_F(Prefetch, EncodedKeysArrive) {
  Store store =
      temporary({.encodings = {.ragged = {"tokens"}, .compress = {Key{"next", "pixels"}}}});
  for (int64_t i = 0; i < 24; ++i) {
    TensorDict row = numbered(i, i + 1).set("tokens", Ragged({at::arange(i, i + i % 5)}));
    store.extend(row.set("text", NonTensor::from_list({std::to_string(i)})));
  }
  UniformSampler ours(store, 4, {.replacement = false}, {.seed = 1});
  UniformSampler twin(store, 4, {.replacement = false}, {.seed = 1});
  std::vector<TensorDict> unread;
  for (const TensorDict& batch : prefetch(ours, {device()})) unread.push_back(batch);
  ASSERT_EQ(unread.size(), 6);
  EXPECT_FALSE(unread[0].get_ragged("tokens")[0].is_cpu());
  for (const TensorDict& batch : unread) expect_on_device(batch, twin.sample());
}

TEST_F(Prefetch, WhatTheSourceComputesOnTheDeviceIsWaitedFor) {
  const TensorDict there = numbered(0, 8).to(device());
  const at::Device first = *there.device();
  const c10::StreamGuard guard(c10::impl::getDeviceGuardImpl(first.type())->getNewStream(first));
  Prefetcher batches = prefetch([&] { return keep_busy(), there.clone(); }, {device(), 1});
  expect_on_device(*batches.next(), numbered(0, 8));
}

TEST_F(Prefetch, JustTheBatchsBytesCrossFromAFewPinnedBuffersOnASideStream) {
  if (!is_fake()) GTEST_SKIP() << "only the fake device counts";
  const FakeDeviceCounts before = fake_device_counts();
  UniformSampler sampler(store_, 4, {.replacement = false});
  for (const TensorDict& batch : prefetch(sampler, {at::Device(device().type(), 1), 8}))
    EXPECT_EQ(batch.device()->index(), 1);
  const FakeDeviceCounts after = fake_device_counts();
  EXPECT_EQ(after.bytes_sent_from_pinned - before.bytes_sent_from_pinned, 200 * (8 + 64 + 8));
  EXPECT_EQ(after.bytes_sent_from_pageable, before.bytes_sent_from_pageable);
  EXPECT_EQ(after.bytes_sent_on_default_stream, before.bytes_sent_on_default_stream);
  EXPECT_LE(after.pinned_allocations - before.pinned_allocations, 2 * 3);
  EXPECT_EQ(after.pinned_bytes_held, before.pinned_bytes_held);
  EXPECT_EQ(after.pinned_on_first_device, before.pinned_on_first_device);
}

TEST_F(Prefetch, DrawsWhileTheConsumerWorksButNoFurtherThanDepth) {
  std::counting_semaphore<> drawn(0);
  Prefetcher batches = prefetch([&] { return drawn.release(), numbered(0, 1); }, {.depth = 3});
  EXPECT_TRUE(batches.next()->equal(numbered(0, 1)));
  for (int i = 0; i < 4; ++i) EXPECT_TRUE(drawn.try_acquire_for(std::chrono::seconds(30)));
  EXPECT_FALSE(drawn.try_acquire_for(std::chrono::milliseconds(50)));
  batches.close();
  EXPECT_FALSE(batches.next());
}

TEST_F(Prefetch, AnErrorComesInItsTurn) {
  const auto failing = [source = growing(2)] {
    const std::optional<TensorDict> batch = source();
    return batch ? batch : throw std::domain_error("from the source");
  };
  Prefetcher batches = prefetch(failing, {device(), 4});
  expect_on_device(*batches.next(), numbered(1, 2));
  expect_on_device(*batches.next(), numbered(2, 6));
  EXPECT_THROW(batches.next(), std::domain_error);
  EXPECT_FALSE(batches.next());
  EXPECT_THROW(batches.state_dict(), ArgumentError);
}

TEST_F(Prefetch, TheStateIsThatOfTheLastBatchHandedOut) {
  UniformSampler twin = epoch();
  Prefetcher batches = prefetch(sampler_, {at::kCPU, 4});
  for (const TensorDict& expected : twin) {
    EXPECT_TRUE(batches.next()->equal(expected));
    EXPECT_EQ(batches.state_dict(), twin.state_dict());
  }
  EXPECT_FALSE(batches.next());
}

TEST_F(Prefetch, AForkCannotGoOnWithIt) {
  Prefetcher batches = prefetch(sampler_);
  batches.next();
  const auto child = [&] {
    EXPECT_THROW(batches.next(), ClosedError);
    batches.close();
    ::_exit(HasFailure() ? 1 : 0);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(batches.next());
}

TEST_F(Prefetch, BadOptionsAreRefusedAtOnce) {
  const auto refused = [&](const PrefetchOptions& options, const char* message) {
    EXPECT_THAT([&] { prefetch(sampler_, options); },
                testing::ThrowsMessage<ArgumentError>(testing::HasSubstr(message)));
  };
  refused({at::Device(device().type(), 99)}, ":99' is not available: LibTorch finds");
  refused({at::Device(at::kIPU)}, "'ipu' is not available: this program has no backend");
  refused({.depth = 0}, "depth must be from 1 to 1024, not 0");
  EXPECT_THROW(prefetch(BatchSource()), ArgumentError);
}

TEST_F(Prefetch, WritesLoadsAndWeightsWorkWithTheDevice) {
  const auto late = [&](const TensorDict& rows) {
    const TensorDict there = rows.to(device());
    return keep_busy(), there.clone();
  };
  store_.extend(late(numbered(200, 204)));
  store_.update(late(numbered(200, 202)).get("number"), late(numbered(7, 9)));
  EXPECT_TRUE((store_[Slice{200, 204}].equal(cat({numbered(7, 9), numbered(202, 204)}))));

  const Path saved = store_.path().string() + "-saved";
  save(late(numbered(0, 4)), saved);
  expect_on_device(load(saved, device()), numbered(0, 4));
  EXPECT_THROW(load(saved, device(), {.write_through = true}), ArgumentError);
  std::filesystem::remove_all(saved);

  const TensorDict weights = numbered(0, 4).to(device());
  {
    Params params(saved);
    params.publish(late(numbered(4, 8)));
    EXPECT_EQ(params.fetch(weights), 1);
  }
  expect_on_device(weights, numbered(4, 8));
  std::filesystem::remove_all(saved);
}

}  // namespace
}  // namespace tdstore
