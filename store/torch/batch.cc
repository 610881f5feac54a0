// What all entries share: the batch size, the dimension names and the device.

#include <c10/util/accumulate.h>

#include <algorithm>

#include "format/limits.h"
#include "store/torch/contents.h"
#include "store/torch/elements.h"

namespace tdstore {
namespace {

void check_batch_size(const Shape& batch_size) {
  int64_t numel = 1;
  for (const int64_t size : batch_size) {
    if (size < 0 || __builtin_mul_overflow(numel, std::max<int64_t>(size, 1), &numel))
      fail<ArgumentError>("the batch size {} is negative or too large", shape_text(batch_size));
  }
}

// Gives the leading dimensions of a tree new names. Without `commit` it only checks.
void name_dims(const TensorDict& td, const DimNames& leading, bool commit) {
  Contents& node = contents_of(td);
  DimNames names = td.names();
  std::ranges::copy(leading, names.begin());
  bool has_name = false;
  for (const auto& name : names) {
    if (name && std::ranges::count(names, name) > 1)
      fail<ArgumentError>("two dimensions would be named {}", quote(*name));
    has_name |= name.has_value();
  }
  DimNames inner = leading;
  if (node.is_stack() && node.stack_dim < std::ssize(inner))
    inner.erase(inner.begin() + node.stack_dim);
  for (const Value& value : *node.values) {
    if (const TensorDict* nested = value.nested()) name_dims(*nested, inner, commit);
  }
  if (commit) node.names = has_name ? std::move(names) : DimNames();
}

// The number of levels of TensorDicts from `td` down.
size_t height_outside(const TensorDict& td, const Contents& parent, const Trail& trail) {
  const Contents& node = contents_of(td);
  if (&node == &parent) fail<ArgumentError>("{} would make a TensorDict hold itself", trail.text());
  size_t height = 0;
  for (const Value& value : *node.values) {
    if (const TensorDict* nested = value.nested())
      height = std::max(height, height_outside(*nested, parent, trail));
  }
  return height + 1;
}

[[noreturn]] void fail_batch_size(at::IntArrayRef shape, const Shape& wanted, const Trail& trail) {
  fail<SchemaError>("{} has shape {}, which does not begin with the batch size {}", trail.text(),
                    sizes_text(shape), shape_text(wanted));
}

TensorDict resize_batch(const TensorDict& given, const Shape& batch_size, const Trail& trail);

Value cover(const Value& value, const Shape& batch_size, const Trail& trail) {
  if (begins_with(value.shape(), batch_size)) return value;
  const TensorDict* nested = value.nested();
  if (nested != nullptr && nested->dim() < std::ssize(batch_size))
    return resize_batch(*nested, batch_size, trail);
  if (const NonTensor* values = value.non_tensor(); values != nullptr && is_uniform(*values))
    return NonTensor(uniform_value(*values), batch_size);
  if (value.non_tensor() != nullptr && value.shape().empty())
    return NonTensor((*value.non_tensor())[0], batch_size);
  fail_batch_size(value.shape(), batch_size, trail);
}

TensorDict resize_batch(const TensorDict& given, const Shape& batch_size, const Trail& trail) {
  const TensorDict td = stacked(given, trail);
  const Contents& from = contents_of(td);
  std::vector<Value> values;
  values.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i)
    values.push_back(cover(from[i], batch_size, trail.child(from.name(i))));
  DimNames names = from.names;
  names.resize(batch_size.size());
  return with_values(td, batch_size, std::move(names), std::move(values));
}

TensorDict fit_nested(const TensorDict& parent, TensorDict nested, const Trail& trail) {
  const Contents& node = contents_of(parent);
  check_nesting(parent, nested, trail);
  if (!begins_with(nested.batch_size(), node.batch_size))
    nested = resize_batch(nested, node.batch_size, trail);
  if (node.device && nested.device() != node.device) nested = nested.to(*node.device);
  if (node.names.empty() && contents_of(nested).names.empty()) return nested;

  DimNames theirs = nested.names();
  theirs.resize(node.batch_size.size());
  if (theirs == parent.names()) return nested;
  if (node.names.empty()) {
    TensorDict(parent).rename_(std::move(theirs));
    return nested;
  }
  for (size_t dim = 0; dim < theirs.size(); ++dim) {
    if (theirs[dim] && theirs[dim] != node.names[dim]) {
      fail<SchemaError>("{} calls dimension {} {}, and its parent {}; rename_ one of them",
                        trail.text(), dim, quote(*theirs[dim]),
                        node.names[dim] ? quote(*node.names[dim]) : "nothing");
    }
  }
  nested = nested.copy();
  name_dims(nested, node.names, true);
  return nested;
}

}  // namespace

void check_nesting(const TensorDict& parent, const TensorDict& nested, const Trail& trail) {
  if (height_outside(nested, contents_of(parent), trail) > format::kMaxDepth)
    fail<ArgumentError>("{} nests deeper than the limit of {}", trail.text(), format::kMaxDepth);
}

Value fit(const TensorDict& parent, Value value, const Trail& trail) {
  const Contents& node = contents_of(parent);
  if (const at::Tensor* tensor = value.tensor()) {
    if (!tensor->defined()) fail<SchemaError>("{} needs a tensor that is defined", trail.text());
    if (tensor->is_nested()) return fit(parent, Ragged(tensor->unbind()), trail);
    if (!begins_with(tensor->sizes(), node.batch_size))
      fail_batch_size(tensor->sizes(), node.batch_size, trail);
    if (node.device && tensor->device() != *node.device) return tensor->to(*node.device);
    return value;
  }
  if (const TensorDict* nested = value.nested()) return fit_nested(parent, *nested, trail);
  value = cover(value, node.batch_size, trail);
  if (value.ragged() == nullptr || !node.device) return value;
  return map_components(*value.ragged(),
                        [&](const at::Tensor& one) { return one.to(*node.device); });
}

void set_device(const TensorDict& td, at::Device device) {
  contents_of(td).device = device;
  for (const Value& value : *contents_of(td).values) {
    if (const TensorDict* nested = value.nested()) set_device(*nested, device);
  }
}

TensorDict::TensorDict(Shape batch_size, std::optional<at::Device> device, DimNames names)
    : contents_(std::make_shared<Contents>()) {
  check_batch_size(batch_size);
  contents_->batch_size = std::move(batch_size);
  if (device) contents_->device = with_index(*device);
  if (!names.empty()) rename_(std::move(names));
}

TensorDict::TensorDict(std::initializer_list<std::pair<Key, Value>> entries, Shape batch_size,
                       std::optional<at::Device> device, DimNames names)
    : TensorDict(std::move(batch_size), device, std::move(names)) {
  for (const auto& [key, value] : entries) set(key, value);
}

const Shape& TensorDict::batch_size() const { return contents_->batch_size; }

int64_t TensorDict::size(int64_t dim) const { return batch_size()[checked_dim(dim, this->dim())]; }

int64_t TensorDict::numel() const { return c10::multiply_integers(batch_size()); }

std::optional<at::Device> TensorDict::device() const { return contents_->device; }

DimNames TensorDict::names() const {
  return contents_->names.empty() ? DimNames(batch_size().size()) : contents_->names;
}

TensorDict& TensorDict::rename_(DimNames names) {
  if (names.empty()) names.resize(batch_size().size());
  if (std::ssize(names) != dim())
    fail<ArgumentError>("{} names do not fit the batch size {}", names.size(),
                        shape_text(batch_size()));
  name_dims(*this, names, false);
  name_dims(*this, names, true);
  return *this;
}

TensorDict TensorDict::with_batch_size(const Shape& batch_size) const {
  check_batch_size(batch_size);
  return batch_size == this->batch_size() ? copy() : resize_batch(copy(), batch_size, {});
}

std::optional<int64_t> TensorDict::stack_dim() const {
  return contents_->is_stack() ? std::optional(contents_->stack_dim) : std::nullopt;
}

}  // namespace tdstore
