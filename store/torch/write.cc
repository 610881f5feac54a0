// Writes into the tensors that a TensorDict already has.

#include <ATen/core/List.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/zeros.h>

#include "store/torch/elements.h"
#include "store/torch/step.h"

namespace tdstore {
namespace {

// Writing to the leaves of a TensorDictParams is not something to differentiate.
class WriteMode {
 public:
  explicit WriteMode(const TensorDict& td)
      : mode_(at::GradMode::is_enabled() && contents_of(td).watcher.expired()) {}

 private:
  at::AutoGradMode mode_;
};

// An index as views, which come first, and the gather that may end it.
struct Place {
  Place() = default;
  Place(Index index, const Shape& batch_size)
      : views(plan_index(index, batch_size)), shape(batch_size) {
    for (const Step& step : views) shape = shape_after(step, shape);
    if (views.empty() || views.back().kind != Step::Kind::gather) return;
    gather = std::move(views.back());
    views.pop_back();
  }

  Value view(Value value, const Trail& trail) const {
    for (const Step& step : views) value = run(step, value, trail);
    return value;
  }

  std::vector<Step> views;
  std::optional<Step> gather;
  Shape shape;
};

void write_leaf(const Value& target, const std::optional<Step>& gather, const Value& source,
                const Trail& trail) try {
  const at::Tensor* tensor = target.tensor();
  if (tensor == nullptr) {
    write_elements(
        target, [&](const at::Tensor& places) { return gather ? run(*gather, places) : places; },
        source, trail);
    return;
  }
  if (source.ragged() != nullptr) {
    const int64_t rank = tensor->dim() - ElementsAccess::cells(*source.ragged())->example.dim();
    write_leaf(as_ragged(target, rank, trail), gather, source, trail);
    return;
  }
  if (source.tensor() == nullptr)
    fail<SchemaError>("{} is a tensor, and cannot be overwritten with {}", trail.text(),
                      kind_text(source));
  // Torch would refuse an overlap, or overwrite values before it has read them.
  at::Tensor values = *source.tensor();
  if (!gather && values.is_same(*tensor)) return;
  if (values.defined() && values.has_storage() && tensor->has_storage() &&
      values.is_alias_of(*tensor))
    values = values.clone();
  if (gather) {
    tensor->index_put_(indices_on(*gather, tensor->device()), values.to(tensor->device()));
  } else {
    tensor->copy_(values);
  }
} catch (const c10::Error& error) {
  blame(error, trail);
}

void write_value(const Value& target, const std::optional<Step>& gather, const Value& source,
                 const Trail& trail) {
  if (target.nested() == nullptr) {
    write_leaf(target, gather, source, trail);
    return;
  }
  if (source.nested() == nullptr)
    fail<SchemaError>("{} is a TensorDict, and cannot be overwritten with {}", trail.text(),
                      kind_text(source));
  const Contents& node = contents_of(*target.nested());
  if (node.is_stack() && gather) {
    write_value(rows_of_stack(*gather, *target.nested(), trail), {}, source, trail);
  } else if (node.is_stack()) {
    // A copy, because a member that is written early may be read later.
    TensorDict rows = *source.nested();
    if (!begins_with(rows.batch_size(), node.batch_size))
      rows = rows.with_batch_size(node.batch_size);
    rows = rows.clone();
    for (size_t i = 0; i < node.size(); ++i)
      write_value(node[i], {},
                  run(select_step(node.stack_dim, static_cast<int64_t>(i)), rows, trail), trail);
  } else {
    const TensorDict rows = stacked(*source.nested(), trail);
    const Contents& from = contents_of(rows);
    for (size_t i = 0; i < from.size(); ++i) {
      const Trail inner = trail.child(from.name(i));
      const Value* value = from.layout == node.layout ? &node[i] : node.find(from.name(i));
      if (value == nullptr)
        fail<MissingKeyError>("{} is not there to overwrite; add it with set or update",
                              inner.text());
      write_value(*value, gather, from[i], inner);
    }
  }
}

// Each member of a lazy stack has a part of the entry, so the write goes to a stacked copy, and
// that to the members.
void write_under(const TensorDict& td, std::span<const std::string> names, const Place& place,
                 const Value& source, const Trail& above) {
  const Contents& node = contents_of(td);
  const Trail trail = above.child(names.front());
  if (node.is_stack()) {
    Key key;
    key.names.assign(names.begin(), names.end());
    const TensorDict rows = td.select({key}).contiguous();
    write_under(rows, names, place, source, above);
    write_value(td, {}, rows, above);
    return;
  }
  const Value* value = node.find(names.front());
  if (value == nullptr || (names.size() > 1 && value->nested() == nullptr))
    fail<MissingKeyError>("{} is not there to overwrite; add it with set or update",
                          (value == nullptr ? trail : trail.child(names[1])).text());
  if (names.size() > 1) {
    write_under(*value->nested(), names.subspan(1), place, source, trail);
  } else if (place.views.empty()) {
    write_value(*value, place.gather, source, trail);
  } else {
    write_value(place.view(*value, trail), place.gather, source, trail);
  }
}

Value blank_like(const Value& rows, const Shape& batch_size, size_t rank, const Trail& trail) {
  Shape shape = batch_size;
  shape.insert(shape.end(), rows.shape().begin() + rank, rows.shape().end());
  if (const at::Tensor* tensor = rows.tensor()) return at::zeros(shape, tensor->options());
  if (rows.nested() != nullptr) return TensorDict(shape);
  if (rows.ragged() != nullptr)
    fail<MissingKeyError>("{} is ragged, so its other rows cannot be made up; set it first",
                          trail.text());
  return NonTensor(std::any(), shape);
}

// The first `rank` dimensions of `rows` are an index into `batch_size`.
void add_missing(TensorDict td, const TensorDict& rows, const Shape& batch_size, size_t rank,
                 const Trail& above) {
  const Contents& node = contents_of(td);
  if (!node.is_stack() && contents_of(rows).is_stack()) {
    add_missing(td, stacked(rows, above), batch_size, rank, above);
    return;
  }
  for (const auto& [key, value] : rows.items(Entries::top)) {
    const Trail trail = above.child(key.names[0]);
    const auto has_it = [&](const Value& member) { return member.nested()->contains(key); };
    if (!td.contains(key)) {
      if (node.is_stack() && std::ranges::any_of(*node.values, has_it)) continue;
      check_unlocked(td, trail);
      td.set(key, blank_like(value, batch_size, rank, trail));
    }
    if (value.nested() == nullptr) continue;
    if (const Value old = *td.find(key); old.nested() != nullptr)
      add_missing(*old.nested(), *value.nested(), batch_size, rank, trail);
  }
}

void fill_value(const Value& target, const std::optional<Step>& gather, const at::Scalar& number,
                const Trail& trail) try {
  if (const TensorDict* nested = target.nested()) {
    const Contents& node = contents_of(*nested);
    if (node.is_stack() && gather) {
      fill_value(rows_of_stack(*gather, *nested, trail), {}, number, trail);
      return;
    }
    for (size_t i = 0; i < node.size(); ++i)
      fill_value(node[i], gather, number, node.is_stack() ? trail : trail.child(node.name(i)));
  } else if (const at::Tensor* tensor = target.tensor(); tensor != nullptr && !gather) {
    tensor->fill_(number);
  } else if (target.non_tensor() == nullptr) {
    const at::ScalarType dtype =
        tensor != nullptr ? tensor->scalar_type() : target.ragged()->scalar_type();
    write_leaf(target, gather, at::scalar_tensor(number, dtype), trail);
  }
} catch (const c10::Error& error) {
  blame(error, trail);
}

}  // namespace

TensorDict& TensorDict::set_(const Key& key, const Value& value) {
  if (key.names.empty()) fail<ArgumentError>("a key needs at least one name");
  const at::Tensor* tensor = value.tensor();
  if (tensor != nullptr && (!tensor->defined() || tensor->is_nested()))
    return set_(key, *TensorDict(batch_size()).set(key, value).find(key));
  if (tensor != nullptr && !begins_with(tensor->sizes(), batch_size())) {
    fail<SchemaError>("{} has shape {}, which does not begin with the batch size {}",
                      quote_key(key), sizes_text(tensor->sizes()), shape_text(batch_size()));
  }
  const WriteMode mode(*this);
  write_under(*this, key.names, {}, value, {});
  return *this;
}

TensorDict& TensorDict::set_at_(const Key& key, const Value& value, Index index) {
  if (key.names.empty()) fail<ArgumentError>("a key needs at least one name");
  const WriteMode mode(*this);
  write_under(*this, key.names, Place(index, batch_size()), value, {});
  return *this;
}

TensorDict& TensorDict::update_(const TensorDict& other) {
  const WriteMode mode(*this);
  if (contents_ != other.contents_) write_value(*this, {}, other, {});
  return *this;
}

TensorDict& TensorDict::index_put_(Index index, const TensorDict& given) {
  const Place place(index, batch_size());
  const WriteMode mode(*this);
  TensorDict rows = given;
  if (rows.batch_size() != place.shape) {
    const bool is_suffix =
        rows.dim() <= std::ssize(place.shape) &&
        std::equal(rows.batch_size().rbegin(), rows.batch_size().rend(), place.shape.rbegin());
    rows = is_suffix ? rows.expand(place.shape) : rows.with_batch_size(place.shape);
  }
  if (contents_->is_stack() && place.views.size() == 1 && !place.gather &&
      place.views[0].kind == Step::Kind::select && place.views[0].dim == contents_->stack_dim) {
    add_missing(run(place.views[0], *this), rows, place.shape, place.shape.size(), {});
  } else {
    add_missing(*this, rows, batch_size(), place.shape.size(), {});
  }
  write_value(place.view(*this, {}), place.gather, rows, {});
  return *this;
}

TensorDict& TensorDict::index_put_(Index index, const at::Scalar& value) {
  const Place place(index, batch_size());
  const WriteMode mode(*this);
  fill_value(place.view(*this, {}), place.gather, value, {});
  return *this;
}

TensorDict& TensorDict::fill_(const Key& key, const at::Scalar& value) {
  const WriteMode mode(*this);
  fill_value(select({key}), {}, value, {});
  return *this;
}

TensorDict& TensorDict::zero_() {
  const WriteMode mode(*this);
  fill_value(*this, {}, 0, {});
  return *this;
}

}  // namespace tdstore
