// Every index and change of shape is a few steps on the leading dimensions. A step is checked once,
// against the batch size, and then holds for each entry, whatever dimensions follow.
#pragma once

#include "store/torch/contents.h"

namespace tdstore {

struct Step {
  enum class Kind : uint8_t {
    select,     // position `start` of `dim`
    slice,      // `count` positions of `dim`, from `start` and `stride` apart
    unsqueeze,  // at `dim`
    permute,    // `sizes` is the new order of the first `rank` dimensions
    // In the rest, the first `rank` dimensions become `sizes`.
    expand,
    view,
    reshape,
    gather,  // by `indices`, whose `count` dimensions come out at `dim`
  };

  Kind kind;
  int64_t dim = 0;
  int64_t start = 0;
  int64_t count = 0;
  int64_t stride = 1;
  int64_t rank = 0;
  Shape sizes{};
  // One for each of `rank` dimensions: undefined, or int64 on the CPU and from 0 to the size.
  std::vector<at::Tensor> indices{};
};

inline Step select_step(int64_t dim, int64_t position) {
  return {.kind = Step::Kind::select, .dim = dim, .start = position};
}

at::Tensor run(const Step& step, const at::Tensor& tensor);
TensorDict run(const Step& step, const TensorDict& td, const Trail& trail = {});
Value run(const Step& step, const Value& value, const Trail& trail = {});
Shape shape_after(const Step& step, at::IntArrayRef shape);
DimNames names_after(const Step& step, const DimNames& names);

TensorDict run_on_stack(const Step& step, const TensorDict& stack, const Trail& trail);
// As run_on_stack, but even a gather gives the stack's own tensors, to be written to.
TensorDict rows_of_stack(const Step& step, const TensorDict& stack, const Trail& trail);

// Views, and then at most one gather. Throws OutOfRangeError.
std::vector<Step> plan_index(Index index, const Shape& batch_size);
// A gather's indices as torch takes them.
c10::List<std::optional<at::Tensor>> indices_on(const Step& gather, at::Device device);

}  // namespace tdstore
