// An actor with no Python in it. It runs each policy that learner.py publishes, and writes what
// happened for the learner to train on.
//
//   actor FOLDER ROUNDS

#include <ATen/Parallel.h>
#include <tdstore/nn.h>
#include <tdstore/params.h>
#include <tdstore/store.h>
#include <torch/nn/modules/linear.h>

#include <iostream>

using tdstore::TensorDict;
using tdstore::TensorDictModule;

constexpr int64_t kEnvs = 512;

// Each episode is one step, whose best action is the difference of the first two observations.
at::Tensor reward_for(const TensorDict& step) {
  const at::Tensor best = step["obs"].select(1, 0) - step["obs"].select(1, 1);
  return -(step["action"].squeeze(1) - best).square();
}

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: actor FOLDER ROUNDS");
  const tdstore::Path folder = argv[1];
  tdstore::Store buffer =
      tdstore::open(folder / "buffer", tdstore::Mode::append, {.capacity = 100'000});
  const tdstore::Params weights(folder / "weights");

  // The same stages as the learner's, so the weights have the same keys.
  tdstore::TensorDictSequential policy{
      TensorDictModule(torch::nn::Linear(4, 32), {"obs"}, {"hidden"}),
      TensorDictModule([](const at::Tensor& x) { return x.tanh(); }, {"hidden"}, {"hidden"}),
      TensorDictModule(torch::nn::Linear(32, 1), {"hidden"}, {"action"})};

  at::set_num_threads(1);
  const torch::NoGradGuard no_grad;
  std::optional<int64_t> version;
  for (int round = std::stoi(argv[2]); round > 0; --round) {
    if (!weights.wait(version, tdstore::Seconds(120)))
      throw std::runtime_error("the learner has stopped");
    version = weights.fetch(policy);

    TensorDict step = policy(TensorDict({{"obs", torch::randn({kEnvs, 4})}}, {kEnvs}));
    std::cout << "version " << *version << " reward " << reward_for(step).mean().item<float>()
              << "\n";
    step["action"].add_(torch::randn({kEnvs, 1}));
    step.set({"next", "reward"}, reward_for(step));
    buffer.extend(step.exclude({"hidden"}));
  }
  buffer.close();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
