// What tensordict cannot vouch for. test_differential.py covers the rest.

#include <ATen/TensorIndexing.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros.h>
#include <gmock/gmock.h>

#include <sstream>

#include "tdstore/store.h"
#include "tdstore/typed.h"

namespace tdstore {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<std::string> texts_of(const TensorDict& td, const Key& key = "text") {
  std::vector<std::string> texts;
  for (const std::any& value : td.get_non_tensor(key).tolist())
    texts.push_back(std::any_cast<std::string>(value));
  return texts;
}

Shape lengths_of(const TensorDict& td, const Key& key = "tokens") {
  Shape lengths;
  for (const at::Tensor& component : td.get_ragged(key).components())
    lengths.push_back(component.size(0));
  return lengths;
}

TensorDict sentences() {
  return TensorDict({{"id", at::arange(3)},
                     {"text", NonTensor::from_list({"a", "bb", "ccc"})},
                     {{"more", "source"}, NonTensor("web")},
                     {"tokens", Ragged({at::arange(1), at::arange(2), at::arange(3)})}},
                    {3});
}

std::string printed(const TensorDict& td) { return (std::ostringstream() << td).str(); }

TEST(TensorDict, CanChangeDuringALoopOverItsItems) {
  TensorDict td;
  for (int i = 0; i < 20; ++i) td.set(std::to_string(i), at::ones({}));
  const TensorDict before = td.copy();
  for (const auto& [key, value] : td.items()) td.del_(key).set({"moved", key.names[0]}, value);
  EXPECT_EQ(td.keys(Entries::top), Keys{"moved"});
  EXPECT_TRUE(td.get_nested("moved").equal(before));
  EXPECT_EQ(td.get_nested("moved").keys(), before.keys());
  EXPECT_TRUE(td.pop({"moved", "7"}).tensor()->is_same(before["7"]));
  EXPECT_TRUE(td.get({"moved", "19"}).is_same(before["19"]));
}

TEST(TensorDict, SharesItsKeysWithWhatIsMadeFromIt) {
  const TensorDict td({{"a", at::ones({4})}, {"b", at::ones({4})}}, {4});
  EXPECT_EQ(&td.keys()[0], &td[1].clone().unsqueeze(0).keys()[0]);
}

TEST(TensorDict, MovesWhatIsSetToItsDevice) {
  TensorDict td({2}, at::kMeta);
  td.set({"next", "x"}, at::ones({2})).set("inner", TensorDict({{"y", at::ones({2})}}, {2}));
  EXPECT_TRUE(td.get({"next", "x"}).is_meta() && td.get({"inner", "y"}).is_meta());
  const TensorDict moved = sentences().to(at::kMeta);
  EXPECT_EQ(moved[at::arange(2)].get_nested("more").device(), at::Device(at::kMeta));
  EXPECT_TRUE(moved.get_ragged("tokens")[2].is_meta());
}

TEST(TensorDict, GivesAValuesDimensionNamesOnlyToItsOwnParent) {
  TensorDict td({2});
  td.set({"next", "inner"}, TensorDict({2}).rename_({"row"}));
  EXPECT_EQ(td.get_nested("next").names(), DimNames{"row"});
  EXPECT_EQ(td.names(), DimNames(1));
  EXPECT_THAT([&] { td.set({"new", "self"}, td); },
              ThrowsMessage<ArgumentError>(HasSubstr("hold itself")));
}

TEST(TensorDict, JoinsLazyStacksOnlyIfTheirShapesAndKeysAgree) {
  const TensorDict pair({{"x", at::arange(2)}}, {2});
  const TensorDict other({{"y", at::arange(2)}}, {2});
  const TensorDict joined = cat({lazy_stack({pair, pair}), lazy_stack({pair, pair}, 1)});
  EXPECT_TRUE(joined.get("x").equal(at::tensor({0, 1, 0, 1, 0, 0, 1, 1}, at::kLong).view({4, 2})));
  EXPECT_THROW(cat({lazy_stack({pair}), lazy_stack({pair.split(1)[0]})}), SchemaError);
  EXPECT_THROW(stack({lazy_stack({pair, other}), lazy_stack({pair, other}, 1)}), SchemaError);
}

TEST(TensorDict, OverwritesATextThatRowsShareEvenWhenLocked) {
  TensorDict td({{"text", NonTensor(std::string("a"), {2})}}, {2});
  const NonTensor texts = NonTensor::from_list({std::string("b"), std::string("c")});
  td.lock_().update_(TensorDict({{"text", texts}}, {2}));
  EXPECT_THAT(texts_of(td), ElementsAre("b", "c"));
}

TEST(TensorDict, NamesTheKeyThatTorchRefuses) {
  const TensorDict td({{{"next", "obs"}, at::ones({2, 3}).t()}}, {3, 2});
  EXPECT_THAT([&] { td.view({6}); }, ThrowsMessage<SchemaError>(HasSubstr("next/obs")));
  EXPECT_THAT([&] { td.apply([](const at::Tensor& x) { return x.sum(); }); },
              ThrowsMessage<SchemaError>(HasSubstr("next/obs")));
  EXPECT_THAT([&] { stack({td, td.empty(true)}); },
              ThrowsMessage<SchemaError>(HasSubstr("next/obs")));
}

TEST(TensorDict, AppliesFunctionsOfKeysAndOfPairs) {
  const TensorDict td = sentences();
  const TensorDict sum =
      td.apply([](const at::Tensor& x, const at::Tensor& y) { return x.add(y); }, td);
  EXPECT_TRUE(sum.equal(td.apply([](const at::Tensor& x) { return x.mul(2); })));
  EXPECT_FALSE(sum.equal(td));
  const TensorDict rest = td.named_apply(
      [](const Key& key, const at::Tensor& x) { return key == Key("id") ? at::Tensor() : x; });
  EXPECT_TRUE(rest.equal(td.exclude({"id"})));
}

TEST(TensorDict, WritesFromAViewOfItself) {
  TensorDict td = sentences().exclude({"tokens"});
  td.index_put_({at::indexing::Slice(1)}, td[Slice{0, -1}]);
  EXPECT_THAT(texts_of(td), ElementsAre("a", "a", "bb"));
  EXPECT_EQ(td["id"][2].item<int64_t>(), 1);
}

TEST(TensorDict, PrintsEveryKindOfEntry) {
  EXPECT_EQ(printed(sentences().rename_({"row"}).lock_()),
            "TensorDict(batch_size=[3], names=[row], locked,\n"
            "  id: int64[3],\n"
            "  text: non-tensor[3],\n"
            "  more/source: non-tensor[3],\n"
            "  tokens: ragged int64[3])");
}

TEST(Lock, LastsAsLongAsALockedParent) {
  TensorDict child({2});
  {
    TensorDict parent({{"child", child}}, {2});
    parent.lock_();
    EXPECT_THROW(child.set("x", at::ones({2})), LockedError);
    EXPECT_THROW(child.unlock_(), LockedError);
    EXPECT_TRUE(child.is_locked());
  }
  EXPECT_TRUE(child.unlock_().set("x", at::ones({2})).contains("x"));
}

TEST(NonTensor, OneValueSplitsWhenAViewIsWritten) {
  TensorDict td = sentences();
  const TensorDict earlier = td[Slice{1}];
  const TensorDict copy = td.clone();
  td[1].set_({"more", "source"}, NonTensor("book"));
  EXPECT_THAT(texts_of(td, {"more", "source"}), ElementsAre("web", "book", "web"));
  EXPECT_THAT(texts_of(earlier, {"more", "source"}), ElementsAre("book", "web"));
  EXPECT_THAT(texts_of(copy, {"more", "source"}), ElementsAre("web", "web", "web"));
  EXPECT_THROW(td.get_non_tensor("text").as<int64_t>(), SchemaError);
}

TEST(NonTensor, TensorsOfDifferentLengthsStackEveryWay) {
  const TensorDict three({{"x", NonTensor(at::ones({3}))}}, {});
  const TensorDict four({{"x", NonTensor(at::zeros({4}))}}, {});
  TensorDict assigned({2});
  assigned.index_put_({0}, three).index_put_({1}, four);
  for (const TensorDict& both :
       {stack({three, four}), lazy_stack({three, four}), lazy_stack({three, four}).contiguous(),
        cat({three.unsqueeze(0), four.unsqueeze(0)}),
        stack({three.expand({5}), four.expand({5})}, 1)[4], assigned}) {
    EXPECT_TRUE(both.get_non_tensor("x").as<at::Tensor>(0).equal(at::ones({3})));
    EXPECT_TRUE(both[1].get_non_tensor("x").as<at::Tensor>().equal(at::zeros({4})));
  }
}

TEST(Ragged, FollowsTheBatchAndBehavesAsTensorsDo) {
  TensorDict td = sentences();
  EXPECT_THAT(lengths_of(stack({td, td[td["id"].flip(0)]}, 1).reshape({-1})),
              ElementsAre(1, 3, 2, 2, 3, 1));
  td[td["id"].gt(0)].fill_("tokens", 5);
  td[Slice{2}].fill_("tokens", 7);
  td[0].set_("tokens", at::ones({1}));
  EXPECT_TRUE(td.get_ragged("tokens").padded(-1).equal(
      at::tensor(Shape{1, -1, -1, 0, 1, -1, 7, 7, 7}).view({3, 3})));
  EXPECT_THAT([&] { td.select({"tokens"}).index_put_({0}, td.select({"tokens"})[1]); },
              ThrowsMessage<SchemaError>(HasSubstr("tokens")));
  EXPECT_THROW(Ragged({at::ones({1}), at::arange(1)}), SchemaError);
  EXPECT_THROW(td.set("short", Ragged({at::ones({1})})), SchemaError);
}

TEST(LazyStack, HoldsMembersThatDiffer) {
  const TensorDict first({{"tokens", at::ones({3})}, {"only", at::ones({})}}, {});
  const TensorDict second({{"tokens", at::ones({4})}}, {});
  TensorDict both = lazy_stack({first, second});
  EXPECT_THAT(lengths_of(both), ElementsAre(3, 4));
  EXPECT_THAT([&] { both.get("tokens"); }, ThrowsMessage<MissingKeyError>(HasSubstr("get_ragged")));
  EXPECT_THAT([&] { both.get("only"); }, ThrowsMessage<MissingKeyError>(HasSubstr("only some")));
  EXPECT_THAT([&] { both.contiguous(); }, ThrowsMessage<SchemaError>(HasSubstr("only")));
  EXPECT_THAT(lengths_of(both.exclude({"only"}).contiguous()), ElementsAre(3, 4));
  both.set("id", at::arange(2)).set_("tokens", Ragged({at::zeros({3}), at::arange(4.0)}));
  EXPECT_EQ(second["id"].item<int64_t>(), 1);
  EXPECT_EQ(second["tokens"].sum().item<float>(), 6);
}

struct Transition : TypedTensorDict<Transition> {
  using TypedTensorDict::TypedTensorDict;
  double gamma = 0.99;
};

TEST(Typed, KeepsItsTypeAndMembers) {
  Transition batch({{"reward", at::ones({4})}}, {4});
  batch.gamma = 0.5;
  for (const Transition& made :
       {batch.clone(), batch.to(at::kDouble), batch[1], batch[at::arange(2)],
        batch.index({at::indexing::None}), batch.select({"reward"}), batch.reshape({2, 2}),
        batch.unbind()[3], stack({batch, Transition(batch.copy())}), cat(batch.chunk(2)),
        lazy_stack({batch, batch}), batch.apply([](const at::Tensor& x) { return x; })}) {
    EXPECT_EQ(made.gamma, 0.5);
    EXPECT_TRUE(made["reward"].eq(1).all().item<bool>());
  }
  const TensorDict parent({{"step", batch}, {"plain", TensorDict({4})}}, {4});
  const TensorDict derived =
      stack({parent, parent.clone()})[1].select({{"step", "reward"}, "plain"});
  EXPECT_EQ(derived.get_nested<Transition>("step").gamma, 0.5);
  EXPECT_EQ(lazy_stack({parent, parent}).get_nested<Transition>("step").gamma, 0.5);
  EXPECT_EQ(derived.get_nested<Transition>("plain").gamma, 0.99);
}

TEST(Files, HoldEveryKindOfEntry) {
  const Store folder = temporary();
  TensorDict td = sentences();
  td.set("json", NonTensor::from_list({std::any(), 2.0, JsonText{R"([1,{"a":true}])"}}));
  td.set("stack", lazy_stack({TensorDict({{"x", at::ones({2})}}, {}),
                              TensorDict({{"y", at::ones({})}}, {}), TensorDict()}));
  save(td.rename_({"row"}), folder.path() / "save");
  TensorDict loaded = load(folder.path() / "save");
  EXPECT_TRUE(loaded.equal(td));
  EXPECT_EQ(loaded.names(), td.names());
  EXPECT_THROW(loaded.del_({"more", "source"}), LockedError);
  EXPECT_THAT(
      [&] { save(td.copy().set("blob", NonTensor(at::ones({1}))), folder.path() / "save"); },
      ThrowsMessage<SchemaError>(HasSubstr("blob")));
  EXPECT_THAT([&] { save(td.unsqueeze(0), folder.path() / "save"); },
              ThrowsMessage<SchemaError>(HasSubstr("tokens")));
  EXPECT_TRUE(load(folder.path() / "save").equal(td));
}

TEST(Files, MappedTensorsWriteThrough) {
  const Store folder = temporary();
  const TensorDict row({{{"next", "obs"}, at::ones({2})}, {"text", NonTensor("a")}}, {});
  TensorDict buffer = row.expand({1000}).memmap_like(folder.path() / "buffer");
  EXPECT_TRUE(buffer.is_locked());
  buffer.index_put_({7}, row.exclude({"text"}));
  EXPECT_THROW(buffer.set_("text", NonTensor("b")), UnsupportedError);
  const at::Tensor saved = load(folder.path() / "buffer").get({"next", "obs"});
  EXPECT_EQ(saved.sum().item<float>(), 2);
  EXPECT_EQ(saved[7].sum().item<float>(), 2);
  sentences().memmap(folder.path() / "sentences").fill_("tokens", 4);
  EXPECT_EQ(load(folder.path() / "sentences").get_ragged("tokens").padded().sum().item<int64_t>(),
            24);
}

TEST(Files, StockEntriesOfEveryKindLoad) {
  EXPECT_EQ(load(FIXTURES "/lazy_stack").stack_dim(), 0);
  EXPECT_TRUE(load(FIXTURES "/lazy_stack")[0].contains("only0"));
  EXPECT_THAT(texts_of(load(FIXTURES "/nontensor_stack"), "words"), ElementsAre("a", "bb"));
  EXPECT_THAT(lengths_of(load(FIXTURES "/ragged_strided"), "r"), ElementsAre(2, 1, 4));
  EXPECT_THAT(lengths_of(load(FIXTURES "/consolidated_jagged_lazy/data.bin"), "j"),
              ElementsAre(2, 1, 4));
  EXPECT_THAT([] { load(FIXTURES "/nontensor_pickle"); },
              ThrowsMessage<UnsupportedError>(HasSubstr("blob")));
  EXPECT_THAT([] { load(FIXTURES "/unbatched"); },
              ThrowsMessage<UnsupportedError>(HasSubstr("table")));
}

}  // namespace
}  // namespace tdstore
