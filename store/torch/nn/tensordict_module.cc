#include <algorithm>

#include "format/text.h"
#include "tdstore/nn.h"

namespace tdstore {
namespace {

bool is_dropped(const Key& key) { return key.names.size() == 1 && key.names[0] == "_"; }

}  // namespace

TensorDictModule::TensorDictModule(Keys in_keys, Keys out_keys)
    : torch::nn::Module("TensorDictModule"),
      in_keys_(std::move(in_keys)),
      out_keys_(std::move(out_keys)) {}

void TensorDictModule::fail_arguments() const {
  fail<ArgumentError>("the module cannot be called with {} tensors, one for each in key",
                      in_keys_.size());
}

TensorDict TensorDictModule::forward(TensorDict td) const {
  for (const std::shared_ptr<TensorDictModule>& stage : stages_) stage->forward(td);
  if (!call_) return td;
  Tensors inputs;
  inputs.reserve(in_keys_.size());
  for (const Key& key : in_keys_) inputs.push_back(td.get(key));
  Tensors outputs = call_(inputs);
  if (outputs.size() != out_keys_.size())
    fail<SchemaError>("the module returned {} tensors for {} out keys; \"_\" drops one",
                      outputs.size(), out_keys_.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!is_dropped(out_keys_[i])) td.set(out_keys_[i], std::move(outputs[i]));
  }
  return td;
}

// The stages are under "module" and their position, as in Python, so that weights have the same
// keys.
TensorDictSequential::TensorDictSequential(const std::vector<TensorDictModule>& stages)
    : TensorDictModule(Keys(), Keys()) {
  const auto list = register_module("module", std::make_shared<torch::nn::Module>("ModuleList"));
  for (const TensorDictModule& stage : stages) {
    stages_.push_back(list->register_module(std::to_string(stages_.size()),
                                            std::make_shared<TensorDictModule>(stage)));
    for (const Key& key : stage.in_keys()) {
      if (std::ranges::count(out_keys_, key) + std::ranges::count(in_keys_, key) == 0)
        in_keys_.push_back(key);
    }
    for (const Key& key : stage.out_keys()) {
      std::erase(out_keys_, key);
      if (!is_dropped(key)) out_keys_.push_back(key);
    }
  }
}

}  // namespace tdstore
