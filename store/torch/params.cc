// The overloads for modules are in nn/weights.cc.

#include "tdstore/params.h"

#include <c10/core/InferenceMode.h>

#include "store/torch/contents.h"
#include "store/torch/convert.h"

namespace tdstore {
namespace {

// Refuses beforehand whatever would make a copy fail part-way through the model.
void collect_targets(const TensorDict& td, const Trail& above, std::vector<core::Weight>& weights,
                     std::vector<at::Tensor>& tensors) {
  const Contents& node = contents_of(td);
  if (node.is_stack())
    fail<ArgumentError>("{} is a lazy stack, which has no tensors of its own to overwrite",
                        above.text());
  for (size_t i = 0; i < node.size(); ++i) {
    const Trail trail = above.child(node.name(i));
    if (const TensorDict* nested = node[i].nested()) {
      collect_targets(*nested, trail, weights, tensors);
      continue;
    }
    const at::Tensor* tensor = node[i].tensor();
    const std::optional<DType> dtype = tensor != nullptr ? storable_dtype(*tensor) : std::nullopt;
    if (!dtype)
      fail<SchemaError>("{} is not a dense tensor, which fetch needs to overwrite", trail.text());
    for (int64_t dim = 0; !tensor->is_contiguous() && dim < tensor->dim(); ++dim) {
      if (tensor->stride(dim) == 0 && tensor->size(dim) > 1)
        fail<SchemaError>("{} is expanded, so fetch cannot overwrite it; clone it", trail.text());
    }
    weights.push_back({trail.key(), *dtype, tensor->sizes().vec()});
    tensors.push_back(*tensor);
  }
}

}  // namespace

int64_t Params::publish(const TensorDict& model) { return engine_.publish(Input(model).fields()); }

std::optional<int64_t> Params::fetch(const TensorDict& into) const {
  std::vector<core::Weight> weights;
  std::vector<at::Tensor> tensors;
  collect_targets(into, {}, weights, tensors);
  if (!std::ranges::all_of(tensors, means_its_bytes)) {
    const std::optional<core::Params::Copy> copy = engine_.load(weights);
    if (!copy) return std::nullopt;
    const TensorDict values = from_batch(copy->row, true);
    const c10::InferenceMode writes_any_tensor;
    for (size_t i = 0; i < tensors.size(); ++i) tensors[i].copy_(values.get(weights[i].key));
    return copy->version;
  }
  for (size_t i = 0; i < tensors.size(); ++i) weights[i].data = tensors[i].mutable_data_ptr();
  const std::optional<int64_t> version = engine_.fetch(weights);
  // So that autograd refuses a backward pass that needs the old values.
  for (const at::Tensor& tensor : tensors) {
    if (version && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  }
  return version;
}

std::optional<TensorDict> Params::load() const {
  const std::optional<core::Params::Copy> copy = engine_.load();
  return copy ? std::optional(from_batch(copy->row, true)) : std::nullopt;
}

}  // namespace tdstore
