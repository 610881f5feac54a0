// From an index to steps, by torch's rules: integers and slices first, then all tensors together.

#define AT_PER_OPERATOR_HEADERS
#include <ATen/TensorIndexing.h>

#include <algorithm>

#include "store/torch/step.h"

namespace tdstore {
namespace {

using at::indexing::TensorIndex;

int64_t checked_position(int64_t position, int64_t size) {
  if (position < -size || position >= size)
    fail<OutOfRangeError>("position {} is out of range for {} rows", position, size);
  return position < 0 ? position + size : position;
}

Step slice_step(int64_t dim, int64_t size, const Slice& slice) {
  if (slice.step < 1)
    fail<ArgumentError>("a slice's step must be positive, as in torch, not {}", slice.step);
  const auto bound = [&](int64_t end) {
    return std::clamp<int64_t>(end < 0 ? end + size : end, 0, size);
  };
  const int64_t start = bound(slice.start.value_or(0));
  const int64_t stop = bound(slice.stop.value_or(size));
  const int64_t count = stop > start ? (stop - start - 1) / slice.step + 1 : 0;
  return {.kind = Step::Kind::slice,
          .dim = dim,
          .start = start,
          .count = count,
          .stride = std::min(slice.step, size + 1)};
}

bool is_mask(const TensorIndex& item) {
  return item.is_tensor() && item.tensor().scalar_type() == at::kBool;
}

int64_t dims_used(const TensorIndex& item) {
  if (item.is_none() || item.is_ellipsis() || item.is_boolean()) return 0;
  return is_mask(item) ? item.tensor().dim() : 1;
}

class Planner {
 public:
  explicit Planner(const Shape& batch_size) : shape_(batch_size) {}

  // `spare` is the number of dimensions that an ellipsis stands for.
  void add(const TensorIndex& item, int64_t spare) {
    if (item.is_ellipsis()) {
      dim_ += spare;
    } else if (item.is_none()) {
      take({.kind = Step::Kind::unsqueeze, .dim = dim_++});
    } else if (item.is_integer()) {
      select(item.integer().expect_int());
    } else if (item.is_slice()) {
      const at::indexing::Slice& given = item.slice();
      const Step step = slice_step(
          dim_, shape_[dim_],
          {given.start().expect_int(), given.stop().expect_int(), given.step().expect_int()});
      const bool is_bare =
          given.start() == 0 && given.stop() == at::indexing::INDEX_MAX && given.step() == 1;
      if (!is_bare) take(step);
      ++dim_;
    } else if (item.is_boolean() || (is_mask(item) && item.tensor().dim() == 0)) {
      take({.kind = Step::Kind::unsqueeze, .dim = dim_});
      const bool keeps = item.is_boolean() ? item.boolean() : item.tensor().item<bool>();
      gather(at::zeros({keeps ? 1 : 0}, at::kLong));
    } else if (is_mask(item)) {
      add_mask(item.tensor());
    } else {
      add_positions(item.tensor());
    }
  }

  std::vector<Step> finish() {
    if (indices_.empty()) return std::move(steps_);
    Step step{.kind = Step::Kind::gather, .rank = std::ssize(indices_)};
    Shape block;
    for (int64_t dim = 0; dim < step.rank; ++dim) {
      if (!indices_[dim].defined()) {
        step.sizes.push_back(shape_[dim]);
      } else if (!at::are_expandable(block, indices_[dim].sizes())) {
        fail<OutOfRangeError>("indices of shapes {} and {} do not broadcast", shape_text(block),
                              sizes_text(indices_[dim].sizes()));
      } else {
        block = at::infer_size(block, indices_[dim].sizes());
      }
    }
    // The indices' dimensions stay in place, unless another lies between two of them.
    const int64_t first = std::ranges::find_if(indices_, &at::Tensor::defined) - indices_.begin();
    step.dim = first == std::ssize(step.sizes) ? first : 0;
    step.count = std::ssize(block);
    step.sizes.insert(step.sizes.begin() + step.dim, block.begin(), block.end());
    step.indices = std::move(indices_);
    steps_.push_back(std::move(step));
    return std::move(steps_);
  }

 private:
  void take(const Step& step) {
    shape_ = shape_after(step, shape_);
    steps_.push_back(step);
  }

  void select(int64_t position) {
    take(select_step(dim_, checked_position(position, shape_[dim_])));
  }

  void gather(at::Tensor positions) {
    indices_.resize(dim_++);
    indices_.push_back(std::move(positions));
  }

  void add_mask(const at::Tensor& mask) {
    const at::IntArrayRef dims = at::IntArrayRef(shape_).slice(dim_, mask.dim());
    if (mask.sizes() != dims)
      fail<OutOfRangeError>("a mask of shape {} does not fit batch dimensions {}",
                            sizes_text(mask.sizes()), sizes_text(dims));
    const at::Tensor positions = mask.cpu().nonzero();
    for (int64_t dim = 0; dim < mask.dim(); ++dim) gather(positions.select(1, dim).contiguous());
  }

  void add_positions(const at::Tensor& given) {
    if (given.scalar_type() != at::kLong && given.scalar_type() != at::kInt)
      fail<ArgumentError>("positions must be int64, int32 or a mask");
    if (given.dim() == 0) {
      select(given.item<int64_t>());
      return;
    }
    at::Tensor positions = at::empty(given.sizes(), at::kLong).copy_(given);
    for (int64_t& position : std::span(positions.data_ptr<int64_t>(), positions.numel()))
      position = checked_position(position, shape_[dim_]);
    gather(std::move(positions));
  }

  Shape shape_;
  int64_t dim_ = 0;
  std::vector<Step> steps_;
  std::vector<at::Tensor> indices_;
};

int64_t first_size(const TensorDict& td) {
  if (td.batch_size().empty())
    fail<OutOfRangeError>("a TensorDict without a batch dimension cannot be indexed");
  return td.batch_size()[0];
}

}  // namespace

std::vector<Step> plan_index(Index index, const Shape& batch_size) {
  int64_t spare = std::ssize(batch_size);
  for (const TensorIndex& item : index) spare -= dims_used(item);
  if (spare < 0)
    fail<OutOfRangeError>("the index has more dimensions than the batch size {}",
                          shape_text(batch_size));
  if (std::ranges::count_if(index, &TensorIndex::is_ellipsis) > 1)
    fail<ArgumentError>("an index can have only one ellipsis");
  Planner planner(batch_size);
  for (const TensorIndex& item : index) planner.add(item, spare);
  return planner.finish();
}

TensorDict TensorDict::index(Index index) const {
  TensorDict result = *this;
  for (const Step& step : plan_index(index, batch_size())) result = run(step, result);
  return result;
}

TensorDict TensorDict::operator[](int64_t position) const {
  return run(select_step(0, checked_position(position, first_size(*this))), *this);
}

TensorDict TensorDict::operator[](const Slice& positions) const {
  return run(slice_step(0, first_size(*this), positions), *this);
}

TensorDict TensorDict::operator[](const at::Tensor& positions_or_mask) const {
  return index({positions_or_mask});
}

}  // namespace tdstore
