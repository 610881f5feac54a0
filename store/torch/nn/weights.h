// Matching a TensorDict of weights to a module's tensors.
#pragma once

#include "tdstore/tensordict.h"

namespace tdstore {

struct WeightPair {
  at::Tensor own;
  at::Tensor given;
};

// A tied tensor comes once. Throws before anything has changed.
std::vector<WeightPair> pair_weights(const torch::nn::Module& module, const TensorDict& weights);

}  // namespace tdstore
