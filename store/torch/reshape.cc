// Changes of the batch's shape. As in tensordict, a locked TensorDict gives a locked one, and a
// call that would change nothing gives the same one.

#include <algorithm>
#include <numeric>

#include "store/torch/step.h"

namespace tdstore {
namespace {

TensorDict reshaped(const TensorDict& td, Step::Kind kind, const Shape& given) {
  Shape sizes = given;
  if (const auto unknown = std::ranges::find(sizes, -1); unknown != sizes.end()) {
    *unknown = 1;
    const int64_t known = TensorDict(sizes).numel();
    if (known == 0) fail<SchemaError>("the -1 in {} could be any size", shape_text(given));
    *unknown = td.numel() / known;
  }
  if (TensorDict(sizes).numel() != td.numel())
    fail<SchemaError>("the batch size {} cannot become {}", shape_text(td.batch_size()),
                      shape_text(given));
  if (sizes == td.batch_size()) return td;
  return keeping_lock(td, run({.kind = kind, .rank = td.dim(), .sizes = std::move(sizes)}, td));
}

}  // namespace

TensorDict TensorDict::view(const Shape& batch_size) const {
  return reshaped(*this, Step::Kind::view, batch_size);
}

TensorDict TensorDict::reshape(const Shape& batch_size) const {
  return reshaped(*this, Step::Kind::reshape, batch_size);
}

TensorDict TensorDict::expand(const Shape& batch_size) const {
  Shape sizes = batch_size;
  const int64_t added = std::ssize(sizes) - dim();
  bool fits = added >= 0;
  for (int64_t i = 0; fits && i < dim(); ++i) {
    if (sizes[added + i] == -1) sizes[added + i] = size(i);
    fits = size(i) == 1 || size(i) == sizes[added + i];
  }
  if (!fits)
    fail<SchemaError>("the batch size {} cannot expand to {}", shape_text(this->batch_size()),
                      shape_text(batch_size));
  return keeping_lock(
      *this,
      run({.kind = Step::Kind::expand, .rank = dim(), .sizes = TensorDict(sizes).batch_size()},
          *this));
}

TensorDict TensorDict::permute(const Shape& dims) const {
  Shape order = dims;
  for (int64_t& one : order) one = checked_dim(one, dim());
  Shape identity(order.size());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(order, identity))
    fail<ArgumentError>("{} does not name each of the leading dimensions once", shape_text(dims));
  if (order == identity) return *this;
  return keeping_lock(
      *this, run({.kind = Step::Kind::permute, .rank = std::ssize(dims), .sizes = std::move(order)},
                 *this));
}

TensorDict TensorDict::transpose(int64_t dim0, int64_t dim1) const {
  Shape order(dim());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[checked_dim(dim0, dim())], order[checked_dim(dim1, dim())]);
  return permute(order);
}

TensorDict TensorDict::squeeze(std::optional<int64_t> dim) const {
  if (dim) dim = checked_dim(*dim, this->dim());
  TensorDict result = *this;
  for (int64_t i = this->dim() - 1; i >= 0; --i) {
    if (size(i) == 1 && dim.value_or(i) == i) result = run(select_step(i, 0), result);
  }
  return keeping_lock(*this, result);
}

TensorDict TensorDict::unsqueeze(int64_t dim) const {
  return keeping_lock(
      *this, run({.kind = Step::Kind::unsqueeze, .dim = checked_dim(dim, this->dim() + 1)}, *this));
}

std::vector<TensorDict> TensorDict::unbind(int64_t dim) const {
  dim = checked_dim(dim, this->dim());
  std::vector<TensorDict> parts;
  parts.reserve(size(dim));
  for (int64_t i = 0; i < size(dim); ++i) parts.push_back(run(select_step(dim, i), *this));
  return parts;
}

std::vector<TensorDict> TensorDict::split_with_sizes(const Shape& sizes, int64_t dim) const {
  dim = checked_dim(dim, this->dim());
  std::vector<TensorDict> parts;
  int64_t start = 0;
  for (const int64_t count : sizes) {
    if (count < 0 || count > size(dim) - start) break;
    const Step slice{.kind = Step::Kind::slice, .dim = dim, .start = start, .count = count};
    parts.push_back(keeping_lock(*this, run(slice, *this)));
    start += count;
  }
  if (start != size(dim) || parts.size() != sizes.size())
    fail<SchemaError>("the sizes {} do not add up to {}", shape_text(sizes), size(dim));
  return parts;
}

std::vector<TensorDict> TensorDict::split(int64_t size, int64_t dim) const {
  const int64_t total = this->size(dim);
  if (size < 1) fail<ArgumentError>("the size of a part must be positive, not {}", size);
  Shape sizes(total / size, size);
  if (total % size != 0 || total == 0) sizes.push_back(total % size);
  return split_with_sizes(sizes, dim);
}

std::vector<TensorDict> TensorDict::chunk(int64_t chunks, int64_t dim) const {
  if (chunks < 1) fail<ArgumentError>("the number of chunks must be positive, not {}", chunks);
  if (size(dim) == 0) return split_with_sizes(Shape(chunks, 0), dim);
  return split((size(dim) - 1) / chunks + 1, dim);
}

}  // namespace tdstore
