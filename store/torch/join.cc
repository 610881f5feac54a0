// Several TensorDicts into one: stack, cat and lazy stacks.

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <algorithm>

#include "store/torch/elements.h"

namespace tdstore {
namespace {

struct Join {
  at::Tensor operator()(at::TensorList tensors) const {
    return is_stack ? at::stack(tensors, dim) : at::cat(tensors, dim);
  }

  bool is_stack;
  int64_t dim;
};

TensorDict join_dicts(std::span<const Value> parts, Join join, const Trail& trail);

[[noreturn]] void fail_to_join(const Value& one, const Value& other, const Trail& trail) {
  fail<SchemaError>(
      "{} is {} of shape {} in one part and {} of shape {} in another; lazy_stack takes parts that "
      "differ",
      trail.text(), kind_text(one), sizes_text(one.shape()), kind_text(other),
      sizes_text(other.shape()));
}

bool shapes_join(at::IntArrayRef one, at::IntArrayRef other, Join join) {
  if (join.is_stack || one.size() != other.size()) return one == other;
  return one.slice(0, join.dim) == other.slice(0, join.dim) &&
         one.slice(join.dim + 1) == other.slice(join.dim + 1);
}

Value join_values(std::span<const Value> parts, Join join, const Trail& trail) {
  const Value& first = parts.front();
  for (const Value& part : parts) {
    if (part.index() != first.index() || !shapes_join(first.shape(), part.shape(), join))
      fail_to_join(first, part, trail);
  }
  if (first.nested() != nullptr) return join_dicts(parts, join, trail);
  try {
    if (first.tensor() == nullptr) return join_elements(parts, join);
    c10::SmallVector<at::Tensor, 16> tensors;
    for (const Value& part : parts) tensors.push_back(*part.tensor());
    return join(tensors);
  } catch (const c10::Error& error) {
    blame(error, trail);
  } catch (const SchemaError& error) {
    fail<SchemaError>("{}: {}", trail.text(), error.what());
  }
}

// Lazy stacks that line up stay lazy, so their members may go on differing.
std::optional<TensorDict> join_stacks(std::span<const Value> parts, Join join, const Trail& trail) {
  const TensorDict& model = *parts.front().nested();
  const Contents& first = contents_of(model);
  const int64_t dim = first.stack_dim;
  if (dim < 0 ||
      std::ranges::any_of(
          parts, [&](const Value& part) { return contents_of(*part.nested()).stack_dim != dim; }))
    return std::nullopt;
  std::vector<Value> members;
  if (!join.is_stack && join.dim == dim) {
    for (const Value& part : parts) {
      for (const Value& member : *contents_of(*part.nested()).values)
        members.emplace_back(member.nested()->clone());
    }
  } else {
    for (size_t i = 0; i < first.size(); ++i) {
      std::vector<Value> column;
      for (const Value& part : parts) column.push_back(contents_of(*part.nested())[i]);
      members.push_back(join_values(column, {join.is_stack, join.dim - (join.dim > dim)}, trail));
    }
  }
  return make_stack(model, std::move(members), dim + (join.is_stack && join.dim <= dim),
                    name_of_dim(first.names, dim));
}

// Calls `combine` with what every part has under each key.
std::vector<Value> combine_entries(
    std::span<const TensorDict> parts, const Trail& trail,
    c10::function_ref<Value(std::vector<Value>&, const Trail&)> combine) {
  const Contents& first = contents_of(parts.front());
  const auto check_has_all = [&](const Contents& keys, const Contents& part) {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (part.find(keys.name(i)) == nullptr)
        fail<SchemaError>(
            "{} is in only some of the TensorDicts; exclude it, or keep them in a lazy_stack",
            trail.child(keys.name(i)).text());
    }
  };
  for (const TensorDict& part : parts) {
    if (contents_of(part).layout == first.layout) continue;
    check_has_all(first, contents_of(part));
    if (contents_of(part).size() != first.size()) check_has_all(contents_of(part), first);
  }
  std::vector<Value> values;
  values.reserve(first.size());
  std::vector<Value> column;
  for (size_t i = 0; i < first.size(); ++i) {
    column.clear();
    for (const TensorDict& part : parts) {
      const Contents& node = contents_of(part);
      column.push_back(node.layout == first.layout ? node[i] : *node.find(first.name(i)));
    }
    values.push_back(combine(column, trail.child(first.name(i))));
  }
  return values;
}

std::vector<TensorDict> stacked_parts(std::span<const Value> parts, const Trail& trail) {
  std::vector<TensorDict> plain;
  plain.reserve(parts.size());
  for (const Value& part : parts) plain.push_back(stacked(*part.nested(), trail));
  return plain;
}

TensorDict join_dicts(std::span<const Value> given, Join join, const Trail& trail) {
  if (std::optional<TensorDict> stack = join_stacks(given, join, trail)) return *stack;
  const std::vector<TensorDict> parts = stacked_parts(given, trail);
  const Contents& first = contents_of(parts.front());
  Shape batch_size = first.batch_size;
  DimNames names = first.names;
  std::optional<at::Device> device = first.device;
  int64_t total = 0;
  for (const TensorDict& part : parts) {
    total += join.is_stack ? 1 : part.batch_size()[join.dim];
    if (join.is_stack && contents_of(part).names != first.names) names.clear();
    if (part.device() != first.device) device.reset();
  }
  if (join.is_stack) batch_size.emplace(batch_size.begin() + join.dim);
  if (join.is_stack && !names.empty()) names.emplace(names.begin() + join.dim);
  batch_size[join.dim] = total;
  TensorDict result = with_values(
      parts.front(), std::move(batch_size), std::move(names),
      combine_entries(parts, trail, [&](std::vector<Value>& column, const Trail& inner) {
        return join_values(column, join, inner);
      }));
  contents_of(result).device = device;
  return result;
}

const TensorDict& first_part(const std::vector<TensorDict>& parts) {
  if (parts.empty()) fail<ArgumentError>("there must be at least one TensorDict to join");
  return parts.front();
}

void check_members(std::span<const Value> members, const Trail& trail) {
  for (const Value& member : members) {
    if (member.nested() == nullptr || member.shape() != members.front().shape()) {
      fail<SchemaError>(
          "{} is {} of shape {} in one member and {} of shape {} in another, but a lazy stack "
          "needs one batch size",
          trail.text(), kind_text(members.front()), sizes_text(members.front().shape()),
          kind_text(member), sizes_text(member.shape()));
    }
  }
}

}  // namespace

Value stack_lazily(const TensorDict& stack, std::vector<Value> parts, const Trail& trail) {
  const Contents& node = contents_of(stack);
  if (const TensorDict* first = parts.front().nested()) {
    check_members(parts, trail);
    return make_stack(TensorDict(*first), std::move(parts), node.stack_dim,
                      name_of_dim(node.names, node.stack_dim));
  }
  const auto holds_tensors = [](const Value& part) {
    return part.tensor() != nullptr || part.ragged() != nullptr;
  };
  const auto is_like_first = [&](const Value& part) {
    return part.index() == parts.front().index() && part.shape() == parts.front().shape();
  };
  if (std::ranges::all_of(parts, holds_tensors) && !std::ranges::all_of(parts, is_like_first)) {
    for (Value& part : parts) part = as_ragged(part, stack.dim() - 1, trail);
  }
  return join_values(parts, {true, node.stack_dim}, trail);
}

TensorDict stacked(const TensorDict& td, const Trail& trail) {
  const Contents& node = contents_of(td);
  if (!node.is_stack()) return td;
  const std::vector<TensorDict> members = stacked_parts(*node.values, trail);
  TensorDict result = with_values(
      td, node.batch_size, node.names,
      combine_entries(members, trail, [&](std::vector<Value>& column, const Trail& inner) {
        return stack_lazily(td, column, inner);
      }));
  contents_of(result).layout = contents_of(members.front()).layout;
  return result;
}

TensorDict stack(const std::vector<TensorDict>& parts, int64_t dim) {
  const Join join{true, checked_dim(dim, first_part(parts).dim() + 1)};
  return *join_values(std::vector<Value>(parts.begin(), parts.end()), join, {}).nested();
}

TensorDict cat(const std::vector<TensorDict>& parts, int64_t dim) {
  const Join join{false, checked_dim(dim, first_part(parts).dim())};
  return *join_values(std::vector<Value>(parts.begin(), parts.end()), join, {}).nested();
}

TensorDict lazy_stack(const std::vector<TensorDict>& members, int64_t dim) {
  dim = checked_dim(dim, first_part(members).dim() + 1);
  std::vector<Value> values(members.begin(), members.end());
  check_members(values, {});
  return make_stack(members.front(), std::move(values), dim, {});
}

}  // namespace tdstore
