#include "store/torch/contents.h"

#include <ATen/ops/empty.h>

#include <algorithm>

namespace tdstore {
namespace {

constexpr size_t kIndexedFrom = 8;

// Owns nothing, so that it costs no reference count and is copied at the first write.
template <class T>
std::shared_ptr<T> shared_empty() {
  static T* const empty = new T();
  return {std::shared_ptr<T>(), empty};
}

template <class T>
T& unshared(std::shared_ptr<T>& pointer) {
  if (pointer.use_count() != 1) pointer = std::make_shared<T>(*pointer);
  std::atomic_thread_fence(std::memory_order_acquire);  // after the last other owner's reads
  return *pointer;
}

DimNames or_none(DimNames names) {
  if (std::ranges::none_of(names, [](const auto& name) { return name.has_value(); })) names.clear();
  return names;
}

}  // namespace

std::optional<size_t> Layout::find(const std::string& name) const {
  if (!positions_.empty()) {
    const auto found = positions_.find(name);
    return found == positions_.end() ? std::nullopt : std::optional(found->second);
  }
  for (size_t i = 0; i < keys_.size(); ++i) {
    if (this->name(i) == name) return i;
  }
  return std::nullopt;
}

void Layout::add(const std::string& name) {
  keys_.emplace_back(name);
  if (keys_.size() < kIndexedFrom && positions_.empty()) return;
  for (size_t i = positions_.size(); i < keys_.size(); ++i) positions_.emplace(this->name(i), i);
}

void Layout::erase(size_t position) {
  positions_.erase(name(position));
  keys_.erase(keys_.begin() + position);
  if (position == keys_.size()) return;
  for (auto& [name, later] : positions_) later -= later > position ? 1 : 0;
}

TensorDict::Contents::Contents()
    : layout(shared_empty<Layout>()), values(shared_empty<std::vector<Value>>()) {}

TensorDict::Contents::~Contents() {
  if (!is_locked) return;
  for (const Value& value : *values) {
    if (const TensorDict* nested = value.nested()) --contents_of(*nested).locked_parents;
  }
}

const Value* TensorDict::Contents::find(const std::string& name) const {
  const std::optional<size_t> position = layout->find(name);
  return position ? &(*values)[*position] : nullptr;
}

void TensorDict::Contents::put(const std::string& name, Value value) {
  const OneChange change(*this);
  if (const std::optional<size_t> position = layout->find(name)) {
    replace(*position, std::move(value));
    return;
  }
  unshared(layout).add(name);
  unshared(values).push_back(std::move(value));
}

void TensorDict::Contents::replace(size_t position, Value value) {
  unshared(values)[position] = std::move(value);
}

void TensorDict::Contents::erase(const std::string& name) {
  const OneChange change(*this);
  const size_t position = layout->find(name).value();
  unshared(layout).erase(position);
  unshared(values);
  values->erase(values->begin() + position);
}

TensorDict TensorDictAccess::like(const TensorDict& model, Shape batch_size, DimNames names) {
  auto contents = std::make_shared<Contents>();
  contents->batch_size = std::move(batch_size);
  contents->names = or_none(std::move(names));
  contents->device = model.contents_->device;
  return {std::move(contents), model.origin_};
}

OneChange::OneChange(const Contents& contents) : watcher_(contents.watcher.lock()) {
  if (watcher_) ++watcher_->pauses;
}

OneChange::~OneChange() {
  if (!watcher_) return;
  if (watcher_->pauses == 1) watcher_->refresh();
  --watcher_->pauses;
}

Key Trail::key() const {
  Key key;
  for (const Trail* at = this; at->name != nullptr; at = at->parent) key.names.push_back(*at->name);
  std::ranges::reverse(key.names);
  return key;
}

void blame(const c10::Error& error, const Trail& trail) {
  if (dynamic_cast<const c10::OutOfMemoryError*>(&error) != nullptr) throw;
  fail<SchemaError>("{}: {}", trail.text(), error.msg());
}

TensorDict with_values(const TensorDict& model, Shape batch_size, DimNames names,
                       std::vector<Value> values) {
  TensorDict td = TensorDictAccess::like(model, std::move(batch_size), std::move(names));
  contents_of(td).layout = contents_of(model).layout;
  contents_of(td).values = std::make_shared<std::vector<Value>>(std::move(values));
  return td;
}

TensorDict make_stack(const TensorDict& model, std::vector<Value> members, int64_t dim,
                      std::optional<std::string> name) {
  const TensorDict& first = *members.front().nested();
  Shape batch_size = first.batch_size();
  batch_size.insert(batch_size.begin() + dim, std::ssize(members));
  DimNames names;
  if (name || !contents_of(first).names.empty()) {
    names = first.names();
    names.insert(names.begin() + dim, std::move(name));
  }
  TensorDict td = TensorDictAccess::like(model, std::move(batch_size), std::move(names));
  Contents& stack = contents_of(td);
  stack.device = first.device();
  for (const Value& member : members) {
    if (member.nested()->device() != stack.device) stack.device.reset();
  }
  stack.values = std::make_shared<std::vector<Value>>(std::move(members));
  stack.stack_dim = dim;
  return td;
}

TensorDict map_members(const TensorDict& stack,
                       c10::function_ref<TensorDict(const TensorDict&)> function) {
  const Contents& from = contents_of(stack);
  std::vector<Value> members;
  members.reserve(from.size());
  for (size_t i = 0; i < from.size(); ++i) members.emplace_back(function(from.member(i)));
  return make_stack(stack, std::move(members), from.stack_dim,
                    name_of_dim(from.names, from.stack_dim));
}

TensorDict map_leaves(const TensorDict& td, LeafFunction function, const Trail& trail) {
  const Contents& from = contents_of(td);
  if (from.is_stack())
    return map_members(td, [&](const TensorDict& one) { return map_leaves(one, function, trail); });
  // Held, because a user's function may change `td`.
  const std::shared_ptr<Layout> layout = from.layout;
  const std::shared_ptr<const std::vector<Value>> old = from.values;
  std::vector<Value> values;
  values.reserve(old->size());
  std::shared_ptr<Layout> kept;  // made once a key is dropped
  for (size_t i = 0; i < old->size(); ++i) {
    const Trail inner = trail.child(layout->name(i));
    const TensorDict* nested = (*old)[i].nested();
    std::optional<Value> value =
        nested != nullptr ? map_leaves(*nested, function, inner) : function((*old)[i], inner);
    if (value) {
      values.push_back(std::move(*value));
      if (kept) kept->add(layout->name(i));
    } else if (!kept) {
      kept = std::make_shared<Layout>();
      for (size_t earlier = 0; earlier < i; ++earlier) kept->add(layout->name(earlier));
    }
  }
  TensorDict result = with_values(td, from.batch_size, from.names, std::move(values));
  contents_of(result).layout = kept ? kept : layout;
  return result;
}

void visit_leaves(const TensorDict& td, c10::function_ref<void(const Value&, const Trail&)> visit,
                  const Trail& trail) {
  const Contents& node = contents_of(td);
  for (size_t i = 0; i < node.size(); ++i) {
    const Trail inner = node.is_stack() ? trail : trail.child(node.name(i));
    if (const TensorDict* nested = node[i].nested()) {
      visit_leaves(*nested, visit, inner);
    } else {
      visit(node[i], inner);
    }
  }
}

const char* kind_text(const Value& value) {
  if (value.tensor() != nullptr) return "a tensor";
  if (value.nested() != nullptr) return "a TensorDict";
  return value.ragged() != nullptr ? "ragged" : "non-tensor data";
}

std::optional<std::string> name_of_dim(const DimNames& names, int64_t dim) {
  return dim < std::ssize(names) ? names[dim] : std::nullopt;
}

int64_t checked_dim(int64_t dim, int64_t rank) {
  if (dim < -rank || dim >= rank) {
    fail<OutOfRangeError>("dimension {} is out of range: {}", dim,
                          rank == 0 ? "the TensorDict has no batch dimension"
                                    : fmt::format("it must be from {} to {}", -rank, rank - 1));
  }
  return dim < 0 ? dim + rank : dim;
}

at::Device with_index(at::Device device) { return at::empty({0}, device).device(); }

at::IntArrayRef Value::shape() const {
  if (const at::Tensor* plain = tensor()) return plain->sizes();
  if (const TensorDict* td = nested()) return td->batch_size();
  return ragged() != nullptr ? ragged()->batch_size() : non_tensor()->batch_size();
}

}  // namespace tdstore
