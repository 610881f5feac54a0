// Reading, setting and removing entries by key.

#include "format/limits.h"
#include "store/torch/elements.h"
#include "store/torch/step.h"

namespace tdstore {
namespace {

using NameSpan = std::span<const std::string>;

// Stops at a lazy stack, and leaves in `rest` the names that its members must look up.
const Value* descend(const Contents*& node, NameSpan& rest) {
  const Value* value = nullptr;
  while (!rest.empty() && !node->is_stack()) {
    value = node->find(rest.front());
    rest = rest.subspan(1);
    if (rest.empty()) break;
    if (value == nullptr || value->nested() == nullptr) {
      rest = {};
      return nullptr;
    }
    node = &contents_of(*value->nested());
  }
  return value;
}

bool has(const TensorDict& td, NameSpan rest, bool in_all_members = true) {
  const Contents* node = &contents_of(td);
  const Value* value = descend(node, rest);
  if (rest.empty()) return value != nullptr;
  for (size_t i = 0; i < node->size(); ++i) {
    if (has(node->member(i), rest, in_all_members) != in_all_members) return !in_all_members;
  }
  return in_all_members;
}

Value stack_under(const TensorDict& stack, std::vector<Value> parts, NameSpan names,
                  const Trail& trail) {
  if (names.empty()) return stack_lazily(stack, std::move(parts), trail);
  return stack_under(stack, std::move(parts), names.subspan(1), trail.child(names.front()));
}

std::optional<Value> look_up(const TensorDict& td, NameSpan rest, const Key& key) {
  const Contents* node = &contents_of(td);
  const Value* value = descend(node, rest);
  if (rest.empty()) return value != nullptr ? std::optional(*value) : std::nullopt;
  std::vector<Value> parts;
  parts.reserve(node->size());
  for (size_t i = 0; i < node->size(); ++i) {
    std::optional<Value> part = look_up(node->member(i), rest, key);
    if (!part) return std::nullopt;
    parts.push_back(std::move(*part));
  }
  return stack_under(value != nullptr ? *value->nested() : td, std::move(parts), key.names, {});
}

[[noreturn]] void fail_missing(const TensorDict& td, const Key& key) {
  fail<MissingKeyError>("{} is {}", quote_key(key),
                        has(td, key.names, false) ? "in only some members of the lazy stack"
                                                  : "not in the TensorDict");
}

Value require(const TensorDict& td, const Key& key) {
  std::optional<Value> value = look_up(td, key.names, key);
  if (!value) fail_missing(td, key);
  return std::move(*value);
}

template <class T>
T require_kind(const TensorDict& td, const Key& key) {
  Value value = require(td, key);
  if (T* found = std::get_if<T>(&value)) return std::move(*found);
  constexpr std::array kGetters{"get", "get_nested", "get_non_tensor", "get_ragged"};
  fail<MissingKeyError>("{} is {}; use {}", quote_key(key), kind_text(value),
                        kGetters[value.index()]);
}

void check_key(const Key& key) {
  if (key.names.empty() || key.names.size() > format::kMaxDepth)
    fail<ArgumentError>("a key needs from 1 to {} names", format::kMaxDepth);
}

// New TensorDicts are linked in last, so that a refused value leaves none behind.
void set_under(const TensorDict& td, NameSpan rest, Value value, const Trail& above) {
  Contents& node = contents_of(td);
  const Trail trail = above.child(rest.front());
  if (node.is_stack()) {
    check_unlocked(td, trail);
    value = fit(td, std::move(value), trail);
    const OneChange change(node);
    for (size_t i = 0; i < node.size(); ++i)
      set_under(node.member(i), rest,
                run(select_step(node.stack_dim, static_cast<int64_t>(i)), value, trail), above);
    return;
  }
  if (const Value* next = rest.size() > 1 ? node.find(rest.front()) : nullptr) {
    if (next->nested() == nullptr)
      fail<SchemaError>("cannot set a key under {}, which is {}", trail.text(), kind_text(*next));
    set_under(*next->nested(), rest.subspan(1), std::move(value), trail);
    return;
  }
  check_unlocked(td, trail);
  if (rest.size() == 1) {
    node.put(rest.front(), fit(td, std::move(value), trail));
    return;
  }
  // As in tensordict, the value's dimension names reach its own parent and go no higher.
  const TensorDict made(node.batch_size, node.device, node.names);
  set_under(made, rest.subspan(1), std::move(value), trail);
  check_nesting(td, made, trail);
  node.put(rest.front(), made);
}

void erase_under(const TensorDict& td, NameSpan rest, const Trail& above) {
  Contents& node = contents_of(td);
  const Trail trail = above.child(rest.front());
  check_unlocked(td, trail);
  const OneChange change(node);
  if (node.is_stack()) {
    for (size_t i = 0; i < node.size(); ++i) {
      if (has(node.member(i), rest, false)) erase_under(node.member(i), rest, above);
    }
  } else if (rest.size() > 1) {
    erase_under(*node.find(rest.front())->nested(), rest.subspan(1), trail);
  } else {
    node.erase(rest.front());
  }
}

// Sets before it erases, so that a failure loses nothing.
void move_entry(const TensorDict& td, const Key& from, const Key& to) {
  const Contents& node = contents_of(td);
  if (node.is_stack()) {
    for (size_t i = 0; i < node.size(); ++i) {
      if (has(node.member(i), from.names)) move_entry(node.member(i), from, to);
    }
    return;
  }
  const Value* shared = from.names.size() > 1 && to.names.size() > 1 && from.names[0] == to.names[0]
                            ? node.find(from.names[0])
                            : nullptr;
  if (shared != nullptr) {
    Key inner_from = from;
    Key inner_to = to;
    inner_from.names.erase(inner_from.names.begin());
    inner_to.names.erase(inner_to.names.begin());
    move_entry(*shared->nested(), inner_from, inner_to);
    return;
  }
  Value value = require(td, from);
  if (from.contains(to)) {
    TensorDict holder(node.batch_size, node.device, node.names);
    set_under(holder, to.names, std::move(value), {});
    set_under(td, from.names, contents_of(holder)[0], {});
    return;
  }
  if (from.names.size() > 1) {
    Key parent = from;
    parent.names.pop_back();
    check_unlocked(td.get_nested(parent), Trail().child(from.names.back()));
  }
  set_under(td, to.names, std::move(value), {});
  if (!to.contains(from)) erase_under(td, from.names, {});
}

void list_keys(const TensorDict& td, Entries which, Key& prefix, Keys& keys) {
  const Contents& node = contents_of(td);
  if (node.is_stack()) {
    Keys first;
    list_keys(node.member(0), which, prefix, first);
    for (Key& key : first) {
      if (has(td, NameSpan(key.names).subspan(prefix.names.size()))) keys.push_back(std::move(key));
    }
    return;
  }
  for (size_t i = 0; i < node.size(); ++i) {
    const TensorDict* nested = node[i].nested();
    prefix.names.push_back(node.name(i));
    if (nested == nullptr || which != Entries::leaves) keys.push_back(prefix);
    if (nested != nullptr && which != Entries::top) list_keys(*nested, which, prefix, keys);
    prefix.names.pop_back();
  }
}

void list_values(const TensorDict& td, Entries which, std::vector<Value>& values) {
  const Contents& node = contents_of(td);
  if (node.is_stack()) {
    for (const Key& key : td.keys(which)) values.push_back(require(td, key));
    return;
  }
  for (const Value& value : *node.values) {
    if (value.nested() == nullptr || which != Entries::leaves) values.push_back(value);
    if (value.nested() != nullptr) list_values(*value.nested(), which, values);
  }
}

// Then the listing is what the TensorDict holds already.
bool is_one_level(const Contents& node, Entries which) {
  return !node.is_stack() &&
         (which == Entries::top || std::ranges::none_of(*node.values, [](const Value& value) {
            return value.nested() != nullptr;
          }));
}

}  // namespace

TensorDict& TensorDict::set(const Key& key, Value value) {
  check_key(key);
  set_under(*this, key.names, std::move(value), {});
  return *this;
}

TensorDict& TensorDict::del_(const Key& key) {
  check_key(key);
  check_unlocked(*this, Trail().child(key.names[0]));
  if (!has(*this, key.names, false)) fail_missing(*this, key);
  erase_under(*this, key.names, {});
  return *this;
}

Value TensorDict::pop(const Key& key) {
  Value value = require(*this, key);
  del_(key);
  return value;
}

TensorDict& TensorDict::rename_key_(const Key& from, const Key& to, bool safe) {
  check_key(from);
  check_key(to);
  check_unlocked(*this, Trail().child(from.names[0]));
  if (!contains(from)) fail_missing(*this, from);
  if (from == to) return *this;
  if (safe && contains(to) && !from.contains(to))
    fail<SchemaError>("cannot rename {} to {}, which exists", quote_key(from), quote_key(to));
  const OneChange change(*contents_);
  move_entry(*this, from, to);
  return *this;
}

at::Tensor TensorDict::get(const Key& key) const {
  Value value = require(*this, key);
  if (at::Tensor* tensor = std::get_if<at::Tensor>(&value)) return std::move(*tensor);
  if (value.ragged() != nullptr && value.shape().empty()) return (*value.ragged())[0];
  return require_kind<at::Tensor>(*this, key);
}

TensorDict TensorDict::get_nested(const Key& key) const {
  return require_kind<TensorDict>(*this, key);
}

NonTensor TensorDict::get_non_tensor(const Key& key) const {
  return require_kind<NonTensor>(*this, key);
}

Ragged TensorDict::get_ragged(const Key& key) const {
  const Value value = require(*this, key);
  if (value.tensor() != nullptr) return as_ragged(value, dim(), {});
  return value.ragged() != nullptr ? *value.ragged() : require_kind<Ragged>(*this, key);
}

std::optional<Value> TensorDict::find(const Key& key) const {
  return look_up(*this, key.names, key);
}

bool TensorDict::contains(const Key& key) const { return has(*this, key.names); }

Listing<Key> TensorDict::keys(Entries which) const {
  if (is_one_level(*contents_, which))
    return Listing<Key>({contents_->layout, &contents_->layout->keys()});
  auto keys = std::make_shared<Keys>();
  Key prefix;
  list_keys(*this, which, prefix, *keys);
  return Listing<Key>(std::move(keys));
}

Listing<Value> TensorDict::values(Entries which) const {
  if (is_one_level(*contents_, which)) return Listing<Value>(contents_->values);
  auto values = std::make_shared<std::vector<Value>>();
  list_values(*this, which, *values);
  return Listing<Value>(std::move(values));
}

PairListing<Key, Value> TensorDict::items(Entries which) const {
  return {keys(which), values(which)};
}

}  // namespace tdstore
