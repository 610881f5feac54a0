// A function of each tensor, and the copies and comparisons that are made with one.

#include <ATen/ops/empty.h>

#include "store/torch/elements.h"

namespace tdstore {
namespace {

using NamedFunction = c10::function_ref<at::Tensor(const at::Tensor&, const Trail&)>;
using PairFunction = c10::function_ref<at::Tensor(const at::Tensor&, const at::Tensor&)>;

TensorDict map_tensors(const TensorDict& td, NamedFunction function) {
  return map_leaves(td, [&](const Value& leaf, const Trail& trail) -> std::optional<Value> {
    if (const Ragged* ragged = leaf.ragged())
      return map_components(*ragged, [&](const at::Tensor& one) { return function(one, trail); });
    if (leaf.tensor() == nullptr) return leaf;
    at::Tensor result = function(*leaf.tensor(), trail);
    return result.defined() ? std::optional<Value>(std::move(result)) : std::nullopt;
  });
}

// For a tree that map_leaves has just made, which nothing else holds.
TensorDict fitted(TensorDict td, const Trail& trail = {}) {
  Contents& node = contents_of(td);
  for (size_t i = 0; i < node.size(); ++i) {
    const Trail inner = node.is_stack() ? trail : trail.child(node.name(i));
    if (const TensorDict* nested = node[i].nested()) {
      fitted(*nested, inner);
    } else if (node[i].tensor() != nullptr) {
      node.replace(i, fit(td, node[i], inner));
    }
  }
  return td;
}

TensorDict without_stacks(const TensorDict& given, const Trail& trail) {
  const TensorDict td = stacked(given, trail);
  const Contents& from = contents_of(td);
  std::vector<Value> values = *from.values;
  for (size_t i = 0; i < from.size(); ++i) {
    if (const TensorDict* nested = from[i].nested())
      values[i] = without_stacks(*nested, trail.child(from.name(i)));
  }
  return with_values(td, from.batch_size, from.names, std::move(values));
}

template <class T>
bool are_same(const std::any& left, const std::any& right, std::optional<bool>& verdict) {
  if (left.type() != typeid(T)) return false;
  if constexpr (std::is_same_v<T, at::Tensor>) {
    verdict = std::any_cast<const T&>(left).equal(std::any_cast<const T&>(right));
  } else {
    verdict = std::any_cast<const T&>(left) == std::any_cast<const T&>(right);
  }
  return true;
}

bool items_equal(const std::any& left, const std::any& right, const Trail& trail) {
  if (left.type() != right.type()) return false;
  std::optional<bool> verdict;
  if (!left.has_value()) return true;
  if (are_same<std::string>(left, right, verdict) || are_same<int64_t>(left, right, verdict) ||
      are_same<double>(left, right, verdict) || are_same<bool>(left, right, verdict) ||
      are_same<JsonText>(left, right, verdict) || are_same<ByteString>(left, right, verdict) ||
      are_same<at::Tensor>(left, right, verdict))
    return *verdict;
  fail<UnsupportedError>("{} holds values of a type that cannot be compared; exclude it",
                         trail.text());
}

at::Tensor equal_elements(const NonTensor& left, const NonTensor& right, const Trail& trail) {
  const std::vector<std::any> ours = left.tolist();
  const std::vector<std::any> theirs = right.tolist();
  at::Tensor mask = at::empty(left.batch_size(), at::kBool);
  for (size_t i = 0; i < ours.size(); ++i)
    mask.data_ptr<bool>()[i] = items_equal(ours[i], theirs[i], trail);
  return mask;
}

// What a function of two TensorDicts does with non-tensor entries, and with keys that only the
// second has.
enum class Pairing : uint8_t { apply, equal, unequal, order };

std::optional<Value> zip_values(const Value& left, const Value& right, PairFunction function,
                                Pairing pairing, const Trail& trail);

TensorDict zip_dicts(const TensorDict& left, const TensorDict& given, PairFunction function,
                     Pairing pairing, const Trail& trail) {
  const Contents& ours = contents_of(left);
  if (ours.is_stack()) {
    if (!begins_with(given.batch_size(), ours.batch_size))
      return zip_dicts(stacked(left, trail), given, function, pairing, trail);
    const std::vector<TensorDict> others = given.unbind(ours.stack_dim);
    size_t next = 0;
    return map_members(left, [&](const TensorDict& member) {
      return zip_dicts(member, others[next++], function, pairing, trail);
    });
  }
  const TensorDict right = stacked(given, trail);
  const Contents& theirs = contents_of(right);
  const auto fail_lone = [&](const std::string& name) {
    fail<MissingKeyError>("{} is in only one of the two TensorDicts", trail.child(name).text());
  };
  for (size_t i = 0; pairing != Pairing::apply && i < theirs.size(); ++i) {
    if (ours.find(theirs.name(i)) == nullptr) fail_lone(theirs.name(i));
  }
  TensorDict result = TensorDictAccess::like(left, ours.batch_size, ours.names);
  for (const auto& [key, value] : left.items(Entries::top)) {
    const std::string& name = key.names[0];
    const Value* other = theirs.find(name);
    if (other == nullptr && value.non_tensor() == nullptr) fail_lone(name);
    if (other == nullptr && pairing != Pairing::apply) fail_lone(name);
    if (std::optional<Value> made = zip_values(value, other != nullptr ? *other : value, function,
                                               pairing, trail.child(name)))
      contents_of(result).put(name, fit(result, std::move(*made), trail.child(name)));
  }
  return result;
}

std::optional<Value> zip_values(const Value& left, const Value& right, PairFunction function,
                                Pairing pairing, const Trail& trail) try {
  if (left.non_tensor() != nullptr && pairing == Pairing::apply) return left;
  if (left.index() != right.index() ||
      (elements_of(left) != nullptr && left.shape() != right.shape())) {
    fail<SchemaError>("{} is {} of shape {} on one side and {} of shape {} on the other",
                      trail.text(), kind_text(left), sizes_text(left.shape()), kind_text(right),
                      sizes_text(right.shape()));
  }
  if (left.nested() != nullptr)
    return zip_dicts(*left.nested(), *right.nested(), function, pairing, trail);
  if (left.tensor() != nullptr) {
    at::Tensor result = function(*left.tensor(), *right.tensor());
    return result.defined() ? std::optional<Value>(std::move(result)) : std::nullopt;
  }
  if (const Ragged* ragged = left.ragged()) {
    int64_t next = 0;
    return map_components(*ragged, [&](const at::Tensor& one) {
      return function(one, ragged->numel() == 0 ? one : (*right.ragged())[next++]);
    });
  }
  if (pairing == Pairing::order)
    fail<UnsupportedError>("{} is non-tensor data, which has no order; exclude it", trail.text());
  const at::Tensor mask = equal_elements(*left.non_tensor(), *right.non_tensor(), trail);
  return pairing == Pairing::equal ? mask : mask.logical_not();
} catch (const c10::Error& error) {
  blame(error, trail);
}

template <class Right>
using Comparison = at::Tensor (at::Tensor::*)(const Right&) const;

TensorDict compare(const TensorDict& left, const TensorDict& right, Comparison<at::Tensor> test,
                   Pairing pairing) {
  return zip_dicts(
      left, right,
      [&](const at::Tensor& one, const at::Tensor& other) { return (one.*test)(other); }, pairing,
      {});
}

TensorDict compare(const TensorDict& left, const at::Scalar& right, Comparison<at::Scalar> test) {
  const TensorDict tensors = map_leaves(left, [](const Value& leaf, const Trail& /*trail*/) {
    return leaf.non_tensor() == nullptr ? std::optional(leaf) : std::nullopt;
  });
  return map_tensors(tensors, [&](const at::Tensor& tensor, const Trail& /*trail*/) {
    return (tensor.*test)(right);
  });
}

bool has_element(const TensorDict& td, bool wanted) {
  bool found = false;
  const auto look = [&](const at::Tensor& tensor) {
    found = found || (wanted ? tensor.any() : tensor.all()).item<bool>() == wanted;
  };
  visit_leaves(td, [&](const Value& leaf, const Trail& /*trail*/) {
    if (leaf.tensor() != nullptr) look(*leaf.tensor());
    if (leaf.ragged() != nullptr) std::ranges::for_each(leaf.ragged()->components(), look);
  });
  return found;
}

bool values_equal(const Value& left, const Value& right, const Trail& trail) {
  const auto same = [](const at::Tensor& one, const at::Tensor& other) {
    return one.dtype() == other.dtype() && one.equal(other.to(one.device()));
  };
  if (left.index() != right.index() || left.shape() != right.shape()) return false;
  if (left.tensor() != nullptr) return same(*left.tensor(), *right.tensor());
  if (left.ragged() != nullptr)
    return std::ranges::equal(left.ragged()->components(), right.ragged()->components(), same);
  if (left.non_tensor() != nullptr)
    return equal_elements(*left.non_tensor(), *right.non_tensor(), trail).all().item<bool>();
  const TensorDict& ours = *left.nested();
  const TensorDict& theirs = *right.nested();
  if (const std::optional<int64_t> dim = ours.stack_dim() ? ours.stack_dim() : theirs.stack_dim()) {
    return std::ranges::equal(ours.unbind(*dim), theirs.unbind(*dim),
                              [&](const TensorDict& one, const TensorDict& other) {
                                return values_equal(one, other, trail);
                              });
  }
  const Contents& node = contents_of(ours);
  for (size_t i = 0; i < node.size(); ++i) {
    const Value* other = contents_of(theirs).find(node.name(i));
    if (other == nullptr || !values_equal(node[i], *other, trail.child(node.name(i)))) return false;
  }
  return node.size() == contents_of(theirs).size();
}

}  // namespace

TensorDict TensorDict::apply(const std::function<at::Tensor(const at::Tensor&)>& function) const {
  return fitted(map_tensors(
      *this, [&](const at::Tensor& tensor, const Trail& /*trail*/) { return function(tensor); }));
}

TensorDict TensorDict::apply(
    const std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>& function,
    const TensorDict& other) const {
  return zip_dicts(*this, other, function, Pairing::apply, {});
}

TensorDict TensorDict::named_apply(
    const std::function<at::Tensor(const Key&, const at::Tensor&)>& function) const {
  return fitted(map_tensors(*this, [&](const at::Tensor& tensor, const Trail& trail) {
    return function(trail.key(), tensor);
  }));
}

TensorDict TensorDict::clone() const {
  const auto copy = [](const at::Tensor& tensor) { return tensor.clone(); };
  return map_leaves(*this, [&](const Value& leaf, const Trail& /*trail*/) {
    return std::optional(leaf.tensor() != nullptr ? copy(*leaf.tensor())
                                                  : rearrange(*elements_of(leaf), copy));
  });
}

TensorDict TensorDict::detach() const {
  return map_tensors(
      *this, [](const at::Tensor& tensor, const Trail& /*trail*/) { return tensor.detach(); });
}

TensorDict TensorDict::contiguous() const {
  const auto pack = [](const at::Tensor& tensor) { return tensor.contiguous(); };
  return map_leaves(without_stacks(*this, {}), [&](const Value& leaf, const Trail& /*trail*/) {
    return std::optional(leaf.tensor() != nullptr ? pack(*leaf.tensor())
                                                  : rearrange(*elements_of(leaf), pack));
  });
}

TensorDict TensorDict::to(at::Device device, bool non_blocking) const {
  device = with_index(device);
  TensorDict result = map_tensors(*this, [&](const at::Tensor& tensor, const Trail& /*trail*/) {
    return tensor.to(device, tensor.scalar_type(), non_blocking);
  });
  set_device(result, device);
  return keeping_lock(*this, result);
}

TensorDict TensorDict::to(at::ScalarType dtype) const {
  return keeping_lock(*this,
                      map_tensors(*this, [&](const at::Tensor& tensor, const Trail& /*trail*/) {
                        return tensor.to(dtype);
                      }));
}

bool TensorDict::all() const { return !has_element(*this, false); }

bool TensorDict::any() const { return has_element(*this, true); }

bool TensorDict::equal(const TensorDict& other) const { return values_equal(*this, other, {}); }

TensorDict operator==(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::eq, Pairing::equal);
}
TensorDict operator!=(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::ne, Pairing::unequal);
}
TensorDict operator<(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::lt, Pairing::order);
}
TensorDict operator<=(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::le, Pairing::order);
}
TensorDict operator>(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::gt, Pairing::order);
}
TensorDict operator>=(const TensorDict& left, const TensorDict& right) {
  return compare(left, right, &at::Tensor::ge, Pairing::order);
}

TensorDict operator==(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::eq);
}
TensorDict operator!=(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::ne);
}
TensorDict operator<(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::lt);
}
TensorDict operator<=(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::le);
}
TensorDict operator>(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::gt);
}
TensorDict operator>=(const TensorDict& left, const at::Scalar& right) {
  return compare(left, right, &at::Tensor::ge);
}

}  // namespace tdstore
