#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gtest/gtest.h>

#include <sstream>
#include <thread>

#include "tdstore/store.h"
#include "tdstore/subset.h"

namespace tdstore {
namespace {

using Longs = std::vector<int64_t>;

TensorDict rows(int64_t start, int64_t stop) {
  const at::Tensor number = at::arange(start, stop, at::kLong);
  return TensorDict(
      {{"number", number}, {{"next", "obs"}, number.to(at::kFloat).unsqueeze(1).expand({-1, 3})}},
      {stop - start});
}

Longs numbers(const TensorDict& td) {
  const at::Tensor number = td.get("number").contiguous();
  EXPECT_TRUE(td.get({"next", "obs"}).eq(number.unsqueeze(-1)).all().item<bool>());
  return {number.const_data_ptr<int64_t>(), number.const_data_ptr<int64_t>() + number.numel()};
}

at::Tensor longs(const Longs& values) { return at::tensor(values, at::kLong); }

TEST(TensorDict, NestsKeys) {
  TensorDict td = rows(0, 4);
  td.set("agents", TensorDict({{"pos", at::ones({4, 2, 3})}}, {4, 2}));
  EXPECT_EQ(td.keys(), (Keys{"number", {"next", "obs"}, {"agents", "pos"}}));
  EXPECT_EQ(td.get_nested("next").batch_size(), Shape{4});
  EXPECT_TRUE(td.contains("agents"));
  EXPECT_FALSE(td.contains({"number", "inner"}));
  EXPECT_THROW(td.get("next"), MissingKeyError);
  EXPECT_THROW(td.get_nested("typo"), MissingKeyError);
  std::ostringstream text;
  text << rows(0, 4);
  EXPECT_EQ(text.str(), "TensorDict(batch_size=[4], number: int64[4], next/obs: float32[4, 3])");
}

TEST(TensorDict, RefusesWhatDoesNotFitAndStaysAsItWas) {
  TensorDict td = rows(0, 4);
  EXPECT_THROW(td.set({"new", "x"}, at::ones({3})), SchemaError);
  EXPECT_THROW(td.set({"number", "x"}, at::ones({4})), SchemaError);
  EXPECT_THROW(td.set({"next", "loop"}, td), ArgumentError);
  EXPECT_FALSE(td.contains("new"));
  EXPECT_EQ(td.keys(), rows(0, 4).keys());
}

TEST(TensorDict, ManyKeysCanBeReplaced) {
  TensorDict td;
  for (int64_t i = 0; i < 80; ++i) td.set(std::to_string(i % 40), longs({i}));
  EXPECT_EQ(td.keys().size(), 40);
  EXPECT_EQ(td.get("3").item<int64_t>(), 43);
}

TEST(TensorDict, IsIndexedAlongItsBatch) {
  const TensorDict td = rows(0, 6);
  EXPECT_EQ(td[-1].batch_size(), Shape{});
  EXPECT_EQ(numbers(td[-1]), Longs{5});
  EXPECT_EQ(numbers(td[Slice{1, {}, 2}]), (Longs{1, 3, 5}));
  EXPECT_EQ((td[Slice{1, {}, 2}].batch_size()), Shape{3});
  EXPECT_EQ(td[longs({4, 0}).view({2, 1})].get_nested("next").batch_size(), (Shape{2, 1}));
  EXPECT_EQ(numbers(td[td.get("number").gt(3)]), (Longs{4, 5}));
  EXPECT_TRUE(td[2].get("number").is_alias_of(td.get("number")));
  EXPECT_THROW(td[6], OutOfRangeError);
  EXPECT_THROW(td[longs({6})], OutOfRangeError);
  EXPECT_THROW(td[0][0], OutOfRangeError);
}

TEST(Save, RoundTripsDtypesScalarsAndEmptyTensors) {
  const Store folder = temporary();
  TensorDict td;
  for (const auto type : {at::kBool, at::kByte, at::kUInt32, at::kHalf, at::kBFloat16,
                          at::kFloat8_e4m3fn, at::kComplexDouble}) {
    td.set({"dtypes", c10::toString(type)}, at::arange(6).view({2, 3}).t().to(type));
  }
  td.set("scalar", at::ones({})).set("empty", at::ones({2, 0}));
  save(td, folder.path() / "save");
  const TensorDict loaded = load(folder.path() / "save");
  ASSERT_EQ(loaded.keys(), td.keys());
  for (const Key& key : td.keys()) {
    EXPECT_EQ(loaded.get(key).scalar_type(), td.get(key).scalar_type());
    EXPECT_TRUE(loaded.get(key).to(at::kComplexDouble).equal(td.get(key).to(at::kComplexDouble)))
        << key.to_string();
  }
}

TEST(Load, ReadsStockFilesAndNamesWhatItCannotHold) {
  EXPECT_EQ(load(FIXTURES "/nested").get({"agents", "deep", "id"}).sizes().vec(), (Shape{4, 2}));
  EXPECT_THROW(load(FIXTURES "/nontensor_pickle"), UnsupportedError);
  EXPECT_EQ(load(FIXTURES "/nontensor_json", {.keys = {"x"}}).keys(), Keys{"x"});
}

TEST(Store, WritesAndReadsTensorDicts) {
  Store store = temporary({.capacity = 8}, rows(0, 1)[0]);
  EXPECT_EQ(store.extend(rows(0, 8)), (IdRange{0, 8}));
  EXPECT_EQ(store.add(rows(8, 9)[0]), 8);
  EXPECT_EQ(numbers(store[-1]), Longs{8});
  EXPECT_EQ(numbers(store[Slice{0, 2}]), (Longs{1, 2}));
  EXPECT_EQ(numbers(store.take(longs({7, 0}))), (Longs{8, 1}));
  EXPECT_EQ(numbers(store.segments().at(1)), Longs{8});
  const TensorDict batch = store.sample(32);
  EXPECT_EQ(numbers(batch), numbers(store.get(batch.get("index"))));
  EXPECT_THROW(store.get(longs({0})), EvictedError);
  EXPECT_THROW(store.extend(rows(0, 1).set("extra", at::ones({1}))), SchemaError);

  EXPECT_TRUE(store.update(longs({0, 1}), rows(20, 22)).to(at::kLong).equal(longs({0, 1})));
  store.assign(1, rows(30, 31)[0]);
  store.add_key({"next", "value"}, at::ones({2}).set_requires_grad(true));
  const TensorDict view = store.view(0, 3);
  store.close();
  EXPECT_EQ(numbers(view), (Longs{21, 30, 3}));
  EXPECT_EQ(view.get({"next", "value"}).sum().item<float>(), 6);
}

TEST(Store, EditsADataSet) {
  Store source = temporary();
  source.add_episode(TensorDict().set("x", longs({5, 6, 7})).set("task", NonTensor("maze")));
  source.add_key("won", at::zeros({}, at::kBool));
  source.update(longs({0, 2}), TensorDict().set("won", at::ones({}, at::kBool)));
  Store store = temporary();
  const ExtendFromOptions options{.rename = {{"x", {"next", "x"}}}};
  EXPECT_EQ(store.extend_from(source, options), (IdRange{0, 3}));
  EXPECT_EQ(store.extend_from(source.subset({.where = {{"won", "==", true}}}), options),
            (IdRange{3, 5}));
  store.rename_key({"next", "x"}, "y");
  store.drop_key("won");
  EXPECT_EQ(store.schema(), (std::map<Key, ColumnSpec>{{"y", {at::kLong}}, {"task", {}}}));
  EXPECT_TRUE(store[Slice{}].get("y").equal(longs({5, 6, 7, 5, 7})));
  EXPECT_EQ(store[4].get_non_tensor("task").as<std::string>(), "maze");
  EXPECT_EQ(store.episode_count(), 3);
}

TEST(Store, DescribesItsColumnsAsPythonDoes) {
  const Store folder = temporary();
  Store store = temporary({.encodings = {.ragged = {"tokens"}}}, {}, folder.path());
  EXPECT_EQ(store.path().parent_path(), folder.path());
  EXPECT_EQ(store.schema(), std::nullopt);
  TensorDict steps = rows(0, 2).set("tokens", Ragged({at::ones({2, 1}), at::ones({3, 1})}));
  store.add_episode(steps.set("note", NonTensor("go")), {.priority = {2, 3}, .complete = false});
  store.add_key("task", NonTensor("maze"));
  const std::map<Key, ColumnSpec> columns{{"number", {at::kLong}},
                                          {{"next", "obs"}, {at::kFloat, {3}}},
                                          {"tokens", {at::kFloat, {-1, -1}}},
                                          {"note", {}},
                                          {"task", {}}};
  EXPECT_EQ(store.schema(), columns);
  EXPECT_EQ(store[1].get_non_tensor("task").as<std::string>(), "maze");
  EXPECT_TRUE(store.priorities().equal(at::tensor({2.0F, 3.0F})));
  EXPECT_FALSE(store.episodes().at(0).complete);
  EXPECT_EQ(numbers(store.view({}, {}, {"number", "next"})), (Longs{0, 1}));
}

TEST(Store, ALockKeepsOtherWritersOutWhileItLives) {
  Store store = temporary({.lock_timeout = Seconds(0.01)});
  const auto write = [&] { store.extend(rows(0, 1)); };
  {
    const Store::Lock held = store.lock();
    std::thread([&] { EXPECT_THROW(write(), LockTimeout); }).join();
    write();
  }
  std::thread(write).join();
  EXPECT_EQ(store.size(), 2);
}

TEST(Store, ValuesOfEveryStorableTypeComeBackEqual) {
  std::string buffer = "typed";
  const TensorDict td({{"value", NonTensor::from_list({buffer.data(), size_t{7}, -8LL, uint8_t{9},
                                                       0.5F, ByteString{std::byte{1}}})}},
                      {6});
  buffer[0] = 'X';
  Store store = temporary();
  store.extend(td);
  EXPECT_TRUE(store[Slice{}].equal(td));
  EXPECT_EQ(store[0].get_non_tensor("value").as<std::string>(), "typed");
  EXPECT_EQ(store[1].get_non_tensor("value").as<int64_t>(), 7);
  EXPECT_THROW(store.add(TensorDict().set("value", NonTensor(~uint64_t{0}))), SchemaError);
}

}  // namespace
}  // namespace tdstore
