#include "store/torch/nn/weights.h"

#include <unordered_map>

#include "store/torch/contents.h"
#include "tdstore/nn.h"
#include "tdstore/params.h"

namespace tdstore {

std::vector<WeightPair> pair_weights(const torch::nn::Module& module, const TensorDict& weights) {
  const TensorDict all = TensorDict::from_module(module);
  std::vector<WeightPair> pairs;
  std::unordered_map<const c10::TensorImpl*, at::Tensor> tied;
  for (const auto& [key, value] : weights.items()) {
    const std::optional<Value> found = all.find(key);
    if (!found || found->tensor() == nullptr)
      fail<MissingKeyError>("the module has no parameter or buffer {}", quote_key(key));
    const at::Tensor& own = *found->tensor();
    const at::Tensor* given = value.tensor();
    if (given == nullptr || given->sizes() != own.sizes()) {
      fail<SchemaError>("{} is {} of shape {}, but the module's is a tensor of shape {}",
                        quote_key(key), kind_text(value), sizes_text(value.shape()),
                        sizes_text(own.sizes()));
    }
    const auto [earlier, is_first] = tied.emplace(own.unsafeGetTensorImpl(), *given);
    if (is_first) {
      pairs.push_back({own, *given});
    } else if (!given->is_same(earlier->second) && !given->equal(earlier->second)) {
      fail<SchemaError>(
          "{} is tied to another of the module's tensors, but is given other values; exclude one "
          "of them",
          quote_key(key));
    }
  }
  return pairs;
}

TensorDict TensorDict::from_module(const torch::nn::Module& module) {
  if (const auto* params = dynamic_cast<const TensorDictParams*>(&module)) return params->copy();
  TensorDict td;
  for (const auto& tensors : {module.named_parameters(false), module.named_buffers(false)}) {
    for (const auto& item : tensors) td.contents_->put(item.key(), item.value());
  }
  for (const auto& child : module.named_children()) {
    TensorDict nested = from_module(*child.value());
    if (nested.contents_->size() > 0) td.contents_->put(child.key(), std::move(nested));
  }
  return td;
}

TensorDict TensorDict::to_module(torch::nn::Module& module) const {
  const std::vector<WeightPair> pairs = pair_weights(module, *this);
  const TensorDict previous = from_module(module).select(keys()).detach();
  // All are read first, since one of them may be another of the module's own.
  std::vector<at::Tensor> values;
  values.reserve(pairs.size());
  for (const WeightPair& pair : pairs) values.push_back(pair.given.detach());
  size_t done = 0;
  std::vector<at::Tensor> olds;
  try {
    for (; done < pairs.size(); ++done) {
      olds.push_back(pairs[done].own.detach());
      pairs[done].own.set_data(values[done]);
    }
  } catch (const c10::Error& error) {
    while (done-- > 0) pairs[done].own.set_data(olds[done]);
    fail<SchemaError>("the module cannot take these tensors: {}", error.msg());
  }
  return previous;
}

int64_t Params::publish(const torch::nn::Module& model) {
  return publish(TensorDict::from_module(model));
}

int64_t Params::publish(const TensorDictParams& model) { return publish(model.tensordict()); }

std::optional<int64_t> Params::fetch(torch::nn::Module& into) const {
  return fetch(TensorDict::from_module(into));
}

std::optional<int64_t> Params::fetch(TensorDictParams& into) const {
  return fetch(into.tensordict());
}

}  // namespace tdstore
