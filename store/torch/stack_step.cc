// Steps on a lazy stack. One that leaves the stack's dimension alone goes to each member, one along
// it picks members, and any other picks single rows and stacks those.

#include <ATen/ops/arange.h>
#include <c10/util/accumulate.h>

#include <algorithm>

#include "store/torch/step.h"

namespace tdstore {
namespace {

class StackStep {
 public:
  StackStep(const Step& step, const TensorDict& td, const Trail& trail)
      : step_(step), td_(td), stack_(contents_of(td)), dim_(stack_.stack_dim), trail_(trail) {}

  TensorDict result() const {
    Step inner = step_;
    const bool is_after = step_.dim > dim_;
    switch (step_.kind) {
      case Step::Kind::select:
        if (step_.dim == dim_) return stack_.member(step_.start);
        inner.dim -= is_after;
        return each(inner, is_after ? dim_ : dim_ - 1);
      case Step::Kind::slice:
        if (step_.dim == dim_)
          return pick(step_.count, dim_, [&](int64_t i) { return step_.start + i * step_.stride; });
        inner.dim -= is_after;
        return each(inner, dim_);
      case Step::Kind::unsqueeze:
        inner.dim -= is_after;
        return each(inner, is_after ? dim_ : dim_ + 1);
      default: break;
    }
    if (dim_ >= step_.rank) return each(step_, dim_ - step_.rank + std::ssize(step_.sizes));
    --inner.rank;
    if (step_.kind == Step::Kind::permute) return permuted(inner);
    if (step_.kind == Step::Kind::expand) return expanded(inner);
    if (step_.kind == Step::Kind::gather && !step_.indices[dim_].defined() && step_.dim > dim_) {
      inner.indices.erase(inner.indices.begin() + dim_);
      inner.sizes.erase(inner.sizes.begin() + dim_);
      --inner.dim;
      return each(inner, dim_);
    }
    if (step_.kind == Step::Kind::reshape && members_are_alike())
      return run(step_, stacked(td_, trail_), trail_);
    return rows();
  }

  TensorDict rows() const {
    if (is_gather_of_members()) {
      const auto* members = step_.indices[dim_].const_data_ptr<int64_t>();
      return pick(step_.sizes[dim_], dim_, [&](int64_t i) { return members[i]; });
    }
    const at::IntArrayRef leading(stack_.batch_size.data(), step_.rank);
    const at::Tensor ids = at::arange(c10::multiply_integers(leading), at::kLong).view(leading);
    const at::Tensor chosen = run(step_, ids).contiguous();
    if (chosen.numel() == 0) return without_rows();
    const auto* next = chosen.const_data_ptr<int64_t>();
    return stack_rows(0, next, names_after(step_, stack_.names));
  }

 private:
  bool is_gather_of_members() const {
    return step_.kind == Step::Kind::gather && step_.count == 1 && step_.rank == dim_ + 1 &&
           std::ranges::count_if(step_.indices, &at::Tensor::defined) == 1;
  }

  bool members_are_alike() const {
    const auto shapes_of = [](const TensorDict& member) {
      std::map<Key, Shape> shapes;
      visit_leaves(member, [&](const Value& leaf, const Trail& trail) {
        shapes[trail.key()] = leaf.shape().vec();
      });
      return shapes;
    };
    const auto first = shapes_of(stack_.member(0));
    return std::ranges::all_of(
        *stack_.values, [&](const Value& member) { return shapes_of(*member.nested()) == first; });
  }

  std::optional<std::string> name() const { return name_of_dim(stack_.names, dim_); }

  TensorDict each(const Step& inner, int64_t new_dim) const {
    std::vector<Value> members;
    members.reserve(stack_.size());
    for (const Value& member : *stack_.values) members.push_back(run(inner, member, trail_));
    return make_stack(td_, std::move(members), new_dim, name());
  }

  TensorDict pick(int64_t count, int64_t new_dim,
                  c10::function_ref<int64_t(int64_t)> member) const {
    if (count == 0) return without_rows();
    std::vector<Value> members;
    members.reserve(count);
    for (int64_t i = 0; i < count; ++i) members.push_back(stack_[member(i)]);
    return make_stack(td_, std::move(members), new_dim, name());
  }

  // A stack needs a member, so an empty result is plain, with the first member's keys.
  TensorDict without_rows() const {
    const TensorDict first =
        run({.kind = Step::Kind::unsqueeze, .dim = dim_}, stack_.member(0).contiguous());
    return run(step_, first.expand(stack_.batch_size).rename_(stack_.names), trail_);
  }

  TensorDict permuted(Step& inner) const {
    const auto place = std::ranges::find(inner.sizes, dim_);
    const int64_t new_dim = place - inner.sizes.begin();
    inner.sizes.erase(place);
    for (int64_t& dim : inner.sizes) dim -= dim > dim_;
    return each(inner, new_dim);
  }

  TensorDict expanded(Step& inner) const {
    const int64_t new_dim = dim_ + std::ssize(step_.sizes) - step_.rank;
    const int64_t count = step_.sizes[new_dim];
    if (count == 0) return without_rows();
    inner.sizes.erase(inner.sizes.begin() + new_dim);
    if (count == std::ssize(*stack_.values)) return each(inner, new_dim);
    std::vector<Value> members;
    members.reserve(count);
    for (int64_t i = 0; i < count; ++i) members.push_back(run(inner, stack_[0], trail_));
    return make_stack(td_, std::move(members), new_dim, name());
  }

  TensorDict row(int64_t id) const {
    Shape position(step_.rank);
    for (int64_t dim = step_.rank - 1; dim >= 0; id /= stack_.batch_size[dim--])
      position[dim] = id % stack_.batch_size[dim];
    TensorDict row = td_;
    if (dim_ < step_.rank) {
      row = stack_.member(position[dim_]);
      position.erase(position.begin() + dim_);
    }
    for (const int64_t at : position) row = run(select_step(0, at), row, trail_);
    return row;
  }

  TensorDict stack_rows(int64_t dim, const int64_t*& next, const DimNames& names) const {
    if (dim == std::ssize(step_.sizes)) return row(*next++);
    std::vector<Value> members;
    members.reserve(step_.sizes[dim]);
    for (int64_t i = 0; i < step_.sizes[dim]; ++i)
      members.emplace_back(stack_rows(dim + 1, next, names));
    return make_stack(td_, std::move(members), 0, name_of_dim(names, dim));
  }

  const Step& step_;
  const TensorDict& td_;
  const Contents& stack_;
  int64_t dim_;
  const Trail& trail_;
};

}  // namespace

TensorDict run_on_stack(const Step& step, const TensorDict& stack, const Trail& trail) {
  return StackStep(step, stack, trail).result();
}

TensorDict rows_of_stack(const Step& step, const TensorDict& stack, const Trail& trail) {
  return StackStep(step, stack, trail).rows();
}

}  // namespace tdstore
