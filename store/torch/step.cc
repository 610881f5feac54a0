#include "store/torch/step.h"

#include <ATen/core/List.h>

#include "store/torch/elements.h"

namespace tdstore {
namespace {

using StepKind = Step::Kind;

// Keeps a name only where it is clear which old dimension a new one stands for.
DimNames gathered_names(const Step& step, const DimNames& names) {
  DimNames kept;
  DimNames block(step.count);
  std::vector<int> sources(step.count);
  for (int64_t dim = 0; dim < std::ssize(names); ++dim) {
    if (dim >= step.rank || !step.indices[dim].defined()) {
      kept.push_back(names[dim]);
      continue;
    }
    const at::IntArrayRef sizes = step.indices[dim].sizes();
    const auto varying = std::ranges::count_if(sizes, [](int64_t size) { return size != 1; });
    for (size_t i = 0; i < sizes.size(); ++i) {
      const size_t at = step.count - sizes.size() + i;
      if (sizes[i] != step.sizes[step.dim + at] || (sizes[i] == 1 && sizes.size() > 1)) continue;
      block[at] = ++sources[at] == 1 && varying <= 1 ? names[dim] : std::nullopt;
    }
  }
  kept.insert(kept.begin() + step.dim, block.begin(), block.end());
  return kept;
}

}  // namespace

c10::List<std::optional<at::Tensor>> indices_on(const Step& gather, at::Device device) {
  c10::List<std::optional<at::Tensor>> list;
  for (const at::Tensor& index : gather.indices) {
    list.push_back(!index.defined() ? std::nullopt
                                    : std::optional(device.is_cpu() ? index : index.to(device)));
  }
  return list;
}

Shape shape_after(const Step& step, at::IntArrayRef shape) {
  Shape result;
  result.reserve(shape.size() + step.sizes.size() + 1);
  if (step.kind > StepKind::permute)
    result.insert(result.end(), step.sizes.begin(), step.sizes.end());
  if (step.kind == StepKind::permute) {
    for (const int64_t dim : step.sizes) result.push_back(shape[dim]);
  }
  result.insert(result.end(), shape.begin() + step.rank, shape.end());
  if (step.kind == StepKind::select) result.erase(result.begin() + step.dim);
  if (step.kind == StepKind::slice) result[step.dim] = step.count;
  if (step.kind == StepKind::unsqueeze) result.insert(result.begin() + step.dim, 1);
  return result;
}

DimNames names_after(const Step& step, const DimNames& names) {
  if (names.empty()) return {};
  DimNames result = names;
  switch (step.kind) {
    case StepKind::select: result.erase(result.begin() + step.dim); break;
    case StepKind::slice: break;
    case StepKind::unsqueeze: result.emplace(result.begin() + step.dim); break;
    case StepKind::permute:
      for (int64_t dim = 0; dim < step.rank; ++dim) result[dim] = names[step.sizes[dim]];
      break;
    case StepKind::expand:
      result.insert(result.begin(), step.sizes.size() - step.rank, std::nullopt);
      break;
    case StepKind::view:
    case StepKind::reshape:
      result.erase(result.begin(), result.begin() + step.rank);
      result.insert(result.begin(), step.sizes.size(), std::nullopt);
      break;
    case StepKind::gather: return gathered_names(step, names);
  }
  return result;
}

at::Tensor run(const Step& step, const at::Tensor& tensor) {
  switch (step.kind) {
    case StepKind::select: return tensor.select(step.dim, step.start);
    case StepKind::slice:
      return tensor.slice(step.dim, step.start, step.start + step.count * step.stride, step.stride);
    case StepKind::unsqueeze: return tensor.unsqueeze(step.dim);
    case StepKind::permute: {
      at::DimVector order(step.sizes.begin(), step.sizes.end());
      for (int64_t dim = step.rank; dim < tensor.dim(); ++dim) order.push_back(dim);
      return tensor.permute(order);
    }
    case StepKind::expand: return tensor.expand(shape_after(step, tensor.sizes()));
    case StepKind::view: return tensor.view(shape_after(step, tensor.sizes()));
    case StepKind::reshape: return tensor.reshape(shape_after(step, tensor.sizes()));
    case StepKind::gather: break;
  }
  // index_select copies whole rows, where index visits each element.
  if (step.rank == 1 && step.count == 1 && tensor.is_cpu() && tensor.dim() > 1 &&
      tensor.is_contiguous())
    return tensor.index_select(0, step.indices[0]);
  return tensor.index(indices_on(step, tensor.device()));
}

Value run(const Step& step, const Value& value, const Trail& trail) {
  if (const TensorDict* nested = value.nested()) return run(step, *nested, trail);
  try {
    if (const at::Tensor* tensor = value.tensor()) return run(step, *tensor);
    return rearrange(*elements_of(value),
                     [&](const at::Tensor& places) { return run(step, places); });
  } catch (const c10::Error& error) {
    blame(error, trail);
  }
}

TensorDict run(const Step& step, const TensorDict& td, const Trail& trail) {
  const Contents& from = contents_of(td);
  if (from.is_stack()) return run_on_stack(step, td, trail);
  std::vector<Value> values;
  values.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i)
    values.push_back(run(step, from[i], trail.child(from.name(i))));
  return with_values(td, shape_after(step, from.batch_size), names_after(step, from.names),
                     std::move(values));
}

}  // namespace tdstore
