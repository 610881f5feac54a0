#include "tdstore/nn.h"

#include <gmock/gmock.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <thread>

#include "tdstore/params.h"
#include "tdstore/store.h"

namespace tdstore {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// `scale` goes into an operator as it is, so autograd saves that very tensor.
struct Tied : torch::nn::Module {
  at::Tensor forward(const at::Tensor& x) { return last(first(x) * scale).matmul(twin) + offset; }

  torch::nn::Linear first = register_module("first", torch::nn::Linear(3, 3));
  torch::nn::Linear last = register_module("last", torch::nn::Linear(3, 3));
  at::Tensor twin = register_parameter("twin", first->weight);
  at::Tensor scale = register_parameter("scale", torch::rand({3}));
  at::Tensor offset = register_buffer("offset", torch::rand({3}));
};

TEST(TensorDictParams, RegistersItsLeavesAfterEveryChange) {
  const TensorDict source({{{"layer", "w"}, torch::ones({2})}, {"steps", torch::arange(2)}}, {2});
  TensorDictParams params(source);
  EXPECT_THAT(params.named_parameters().keys(), ElementsAre("layer.w"));
  EXPECT_THAT(params.named_buffers().keys(), ElementsAre("steps"));
  EXPECT_FALSE(source.get({"layer", "w"}).requires_grad());

  params.eval();
  params.get({"layer", "w"}).set_requires_grad(false);
  params.get_nested("layer").set({"in.ner", "b"}, torch::zeros({2}));
  params.del_("steps").update(TensorDict({{"v", torch::ones({2})}}, {2})).rename_key_("v", "u");
  EXPECT_THAT(params.named_parameters().keys(), ElementsAre("u", "layer.w", "layer.in%2Ener.b"));
  EXPECT_TRUE(params.named_parameters()["u"].is_same(params["u"]) && params["u"].requires_grad());
  EXPECT_TRUE(params.buffers().empty());
  EXPECT_FALSE(params.is_training() || params.get({"layer", "w"}).requires_grad());
  EXPECT_EQ(source.keys().size(), 2);
  EXPECT_EQ(params.set_("u", torch::zeros({2}))["u"].sum().item<float>(), 0);
}

TEST(TensorDictParams, LearnsWithTiedWeightsSteppedOnce) {
  const at::Tensor shared = torch::ones({2});
  TensorDictParams params(TensorDict({{"a", shared}, {{"n", "b"}, shared}}, {2}));
  torch::optim::SGD optimiser(params.parameters(), 0.25);
  (params[0]["a"] + params[0][{"n", "b"}]).backward();
  optimiser.step();
  EXPECT_TRUE(params.get({"n", "b"}).equal(torch::tensor({0.5F, 1.0F})));
}

TEST(TensorDictParams, FollowsItsParentModule) {
  torch::nn::Module parent;
  const auto params =
      parent.register_module("p", std::make_shared<TensorDictParams>(TensorDict(
                                      {{"w", torch::ones({2})}, {"n", torch::arange(2)}}, {})));
  const auto copy = std::dynamic_pointer_cast<TensorDictParams>(params->clone());
  parent.to(at::kCPU, at::kDouble);
  EXPECT_EQ(params->get("w").scalar_type(), at::kDouble);
  EXPECT_EQ(params->get("n").scalar_type(), at::kLong);
  EXPECT_EQ(params->device(), at::Device(at::kCPU));
  EXPECT_TRUE(parent.named_parameters()["p.w"].is_same(params->get("w")));
  EXPECT_EQ(copy->parameters().at(0).scalar_type(), at::kFloat);
  EXPECT_EQ(TensorDict::from_module(parent).keys(), (Keys{{"p", "w"}, {"p", "n"}}));
}

TEST(Modules, WeightsGoInAndComeBackWithTheirTies) {
  Tied model, other;
  const at::Tensor x = torch::rand({2, 3});
  const at::Tensor before = model.forward(x);
  const TensorDict weights = TensorDict::from_module(other);
  EXPECT_TRUE(weights["twin"].is_same(weights[{"first", "weight"}]));
  const TensorDict previous = weights.clone().to_module(model);
  EXPECT_TRUE(model.forward(x).equal(other.forward(x)));
  EXPECT_TRUE(model.twin.is_same(model.first->weight) && model.scale.requires_grad());
  previous.to_module(model);
  EXPECT_TRUE(model.forward(x).equal(before));

  EXPECT_THAT([&] { weights.copy().set("twin", torch::zeros({3, 3})).to_module(model); },
              ThrowsMessage<SchemaError>(HasSubstr("tied")));
  EXPECT_THAT([&] { weights.copy().set({"last", "bias"}, torch::zeros({4})).to_module(model); },
              ThrowsMessage<SchemaError>(HasSubstr("last/bias")));
  EXPECT_THROW(weights.copy().set("typo", x).to_module(model), MissingKeyError);
  EXPECT_THROW(weights.copy().set({"last", "bias"}, torch::arange(3)).to_module(model),
               SchemaError);
  EXPECT_TRUE(model.forward(x).equal(before));
}

TEST(Modules, ALayerWithoutABiasHasNoSuchKey) {
  const torch::nn::Linear layer(torch::nn::LinearOptions(3, 2).bias(false));
  EXPECT_EQ(TensorDict::from_module(*layer).keys(), Keys{"weight"});
}

TEST(Modules, AFunctionalCallHasTheGradientsOfTheRealOne) {
  Tied model, other;
  const at::Tensor x = torch::rand({2, 3});
  const at::Tensor own = model.forward(x);
  const TensorDictParams weights(TensorDict::from_module(other).detach().clone().exclude({"twin"}));
  at::Tensor swapped;
  {
    const SwappedWeights swap(model, weights);
    swapped = model.forward(x);
    EXPECT_TRUE(torch::stack({model.scale})[0].equal(other.scale));
    std::thread([&] { EXPECT_TRUE(model.forward(x).equal(own)); }).join();
  }
  EXPECT_TRUE(model.forward(x).equal(own));
  swapped.sum().backward();
  other.forward(x).sum().backward();
  EXPECT_TRUE(weights.get({"first", "weight"}).grad().equal(other.first->weight.grad()));
  EXPECT_TRUE(weights["scale"].grad().equal(other.scale.grad()));
  EXPECT_FALSE(model.scale.grad().defined());

  model.forward(x).sum().backward();
  const at::Tensor expected = model.first->weight.grad().mul(2);
  const at::Tensor loss = own.sum();
  {
    const SwappedWeights swap(model, weights);
    loss.backward();
  }
  EXPECT_TRUE(model.first->weight.grad().allclose(expected));
}

TEST(Modules, ReadAndWriteKeys) {
  const torch::nn::Linear encoder(3, 4);
  const auto halves = [](const at::Tensor& x, const at::Tensor& mask) {
    return std::tuple(x.mul(mask), x.chunk(2, -1));
  };
  const TensorDictSequential policy{
      TensorDictModule(encoder, {{"next", "obs"}}, {"hidden"}),
      TensorDictModule(halves, {"hidden", "mask"}, {"masked", "_", {"out", "right"}}),
      TensorDictModule([](const std::vector<at::Tensor>& all) { return torch::cat(all, -1); },
                       {"masked", "mask"}, {"hidden"})};
  EXPECT_EQ(policy.in_keys(), (Keys{{"next", "obs"}, "mask"}));
  EXPECT_EQ(policy.out_keys(), (Keys{"masked", {"out", "right"}, "hidden"}));
  EXPECT_THAT(policy.named_parameters().keys(),
              ElementsAre("module.0.module.weight", "module.0.module.bias"));

  const TensorDict td({{{"next", "obs"}, torch::rand({5, 3})}, {"mask", torch::ones({5, 1})}}, {5});
  policy(td);
  EXPECT_TRUE(
      td.get({"out", "right"}).equal(encoder.ptr()->forward(td[{"next", "obs"}]).slice(1, 2)));
  EXPECT_EQ(td["hidden"].size(1), 5);
  EXPECT_FALSE(td.contains("_"));
  EXPECT_THAT([&] { policy(td.exclude({"mask"})); },
              ThrowsMessage<MissingKeyError>(HasSubstr("mask")));
  EXPECT_THROW(TensorDictModule(encoder, {"a", "b"}, {"c"}), ArgumentError);
  EXPECT_THROW(TensorDictModule(encoder, {{"next", "obs"}}, {"c", "d"})(td), SchemaError);
}

TEST(Params, FetchesInPlaceOrNotAtAll) {
  const Store folder = temporary();
  Params learner(folder.path() / "weights");
  const Params actor(folder.path() / "weights");
  Tied trained, direct, strided;
  EXPECT_FALSE(actor.fetch(direct) || actor.load() || actor.wait({}, Seconds(0)));
  EXPECT_EQ(learner.publish(trained), 1);
  EXPECT_TRUE(actor.wait() && !actor.wait(1, Seconds(0)));

  const TensorDict wanted = TensorDict::from_module(trained);
  const TensorDict wrong = TensorDict::from_module(direct).set({"last", "bias"}, torch::zeros({4}));
  const TensorDict before = wrong.clone();
  EXPECT_THAT([&] { actor.fetch(wrong); }, ThrowsMessage<SchemaError>(HasSubstr("last/bias")));
  EXPECT_TRUE(wrong.equal(before));

  strided.first->weight.set_data(strided.first->weight.detach().t());
  for (Tied* model : {&direct, &strided}) {
    const at::Tensor loss = model->forward(torch::ones({3})).sum();
    EXPECT_EQ(actor.fetch(*model), 1);
    EXPECT_TRUE(TensorDict::from_module(*model).equal(wanted));
    EXPECT_THROW(loss.backward(), c10::Error);
  }
  EXPECT_TRUE(actor.load()->equal(wanted));
}

}  // namespace
}  // namespace tdstore
