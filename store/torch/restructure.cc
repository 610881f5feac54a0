// The same tensors under other keys.

#include "store/torch/step.h"

namespace tdstore {
namespace {

// The keys that begin with one name, from the next name on.
struct Branch {
  bool is_whole = false;
  std::vector<std::span<const std::string>> inner;
};

struct Branches {
  explicit Branches(std::span<const std::span<const std::string>> keys) {
    for (const auto& names : keys) {
      if (names.empty()) fail<ArgumentError>("a key needs at least one name");
      const size_t position = layout.find(names.front()).value_or(branches.size());
      if (position == branches.size()) {
        layout.add(names.front());
        branches.emplace_back();
      }
      branches[position].is_whole |= names.size() == 1;
      if (names.size() > 1) branches[position].inner.push_back(names.subspan(1));
    }
  }

  Layout layout;
  std::vector<Branch> branches;
};

Branches branches_of(const Keys& keys) {
  std::vector<std::span<const std::string>> spans;
  spans.reserve(keys.size());
  for (const Key& key : keys) spans.emplace_back(key.names);
  return Branches(spans);
}

TensorDict without_entries(const TensorDict& td) {
  return TensorDictAccess::like(td, td.batch_size(), contents_of(td).names);
}

TensorDict selected(const TensorDict& td, const Branches& wanted, bool strict, const Trail& above) {
  const Contents& from = contents_of(td);
  if (from.is_stack())
    return map_members(
        td, [&](const TensorDict& member) { return selected(member, wanted, strict, above); });
  TensorDict result = without_entries(td);
  for (size_t i = 0; i < wanted.branches.size(); ++i) {
    const Branch& branch = wanted.branches[i];
    const std::string& name = wanted.layout.name(i);
    const Trail trail = above.child(name);
    const Value* value = from.find(name);
    if (value != nullptr && branch.is_whole) {
      contents_of(result).put(name, *value);
    } else if (value != nullptr && value->nested() != nullptr) {
      contents_of(result).put(name,
                              selected(*value->nested(), Branches(branch.inner), strict, trail));
    } else if (strict) {
      fail<MissingKeyError>(
          "{} is not in the TensorDict",
          (value == nullptr ? trail : trail.child(branch.inner[0].front())).text());
    }
  }
  return result;
}

TensorDict excluded(const TensorDict& td, const Branches& unwanted) {
  const Contents& from = contents_of(td);
  if (from.is_stack())
    return map_members(td, [&](const TensorDict& member) { return excluded(member, unwanted); });
  TensorDict result = without_entries(td);
  for (size_t i = 0; i < from.size(); ++i) {
    const std::optional<size_t> position = unwanted.layout.find(from.name(i));
    if (position && unwanted.branches[*position].is_whole) continue;
    const TensorDict* nested = position ? from[i].nested() : nullptr;
    contents_of(result).put(from.name(i),
                            nested != nullptr
                                ? excluded(*nested, Branches(unwanted.branches[*position].inner))
                                : from[i]);
  }
  return result;
}

void flatten_into(Contents& flat, const TensorDict& given, const std::string& prefix,
                  std::string_view separator, const Trail& above) {
  const TensorDict td = stacked(given, above);
  const Contents& from = contents_of(td);
  for (size_t i = 0; i < from.size(); ++i) {
    std::string name = prefix + from.name(i);
    const Trail trail = above.child(from.name(i));
    if (const TensorDict* nested = from[i].nested()) {
      flatten_into(flat, *nested, name.append(separator), separator, trail);
    } else if (flat.find(name) != nullptr) {
      fail<SchemaError>("{} would flatten to {}, as another key does; choose another separator",
                        trail.text(), quote(name));
    } else {
      flat.put(name, from[i]);
    }
  }
}

Key split_name(std::string_view name, std::string_view separator) {
  Key key;
  for (size_t end = 0; (end = name.find(separator)) != std::string_view::npos;
       name.remove_prefix(end + separator.size()))
    key.names.emplace_back(name.substr(0, end));
  key.names.emplace_back(name);
  return key;
}

void merge(const TensorDict& td, const TensorDict& given, const Trail& above) {
  Contents& node = contents_of(td);
  if (&node == &contents_of(given)) return;
  check_unlocked(td, above);
  if (!begins_with(given.batch_size(), td.batch_size()) &&
      !begins_with(td.batch_size(), given.batch_size())) {
    fail<SchemaError>("{} has batch size {}, and cannot be updated from one of {}", above.text(),
                      shape_text(td.batch_size()), shape_text(given.batch_size()));
  }
  if (node.is_stack()) {
    const TensorDict other =
        given.dim() < td.dim() ? given.with_batch_size(td.batch_size()) : given;
    for (size_t i = 0; i < node.size(); ++i)
      merge(node.member(i), run(select_step(node.stack_dim, static_cast<int64_t>(i)), other, above),
            above);
    return;
  }
  for (const auto& [key, value] : stacked(given, above).items(Entries::top)) {
    const std::string& name = key.names[0];
    const Value* old = value.nested() != nullptr ? node.find(name) : nullptr;
    if (old != nullptr && old->nested() != nullptr) {
      merge(*old->nested(), *value.nested(), above.child(name));
    } else {
      node.put(name, fit(td, value, above.child(name)));
    }
  }
}

}  // namespace

TensorDict TensorDict::copy() const {
  return map_leaves(*this,
                    [](const Value& leaf, const Trail& /*trail*/) { return std::optional(leaf); });
}

TensorDict TensorDict::empty(bool recurse) const {
  if (recurse)
    return map_leaves(*this, [](const Value& /*leaf*/, const Trail& /*trail*/) {
      return std::optional<Value>();
    });
  if (!contents_->is_stack()) return without_entries(*this);
  return map_members(*this, [](const TensorDict& member) { return member.empty(); });
}

TensorDict TensorDict::select(const Keys& keys, bool strict) const {
  return selected(*this, branches_of(keys), strict, {});
}

TensorDict TensorDict::exclude(const Keys& keys) const {
  return keys.empty() ? copy() : excluded(*this, branches_of(keys));
}

TensorDict TensorDict::flatten_keys(std::string_view separator) const {
  if (contents_->is_stack())
    return map_members(*this,
                       [&](const TensorDict& member) { return member.flatten_keys(separator); });
  TensorDict flat = without_entries(*this);
  flatten_into(contents_of(flat), *this, {}, separator, {});
  return flat;
}

TensorDict TensorDict::unflatten_keys(std::string_view separator) const {
  if (separator.empty()) fail<ArgumentError>("the separator cannot be empty");
  if (contents_->is_stack())
    return map_members(*this,
                       [&](const TensorDict& member) { return member.unflatten_keys(separator); });
  const PairListing<Key, Value> flat = copy().items(Entries::top);
  TensorDict result = without_entries(*this);
  for (const auto& [key, value] : flat) {
    if (key.names[0].find(separator) == std::string::npos)
      contents_of(result).put(key.names[0], value);
  }
  for (const auto& [key, value] : flat) {
    if (key.names[0].find(separator) == std::string::npos) continue;
    const Key nested = split_name(key.names[0], separator);
    if (result.contains(nested))
      fail<SchemaError>("{} would unflatten to {}, which exists", quote_key(key),
                        quote_key(nested));
    result.set(nested, value);
  }
  return result;
}

TensorDict& TensorDict::update(const TensorDict& other) {
  check_unlocked(*this, {});
  const OneChange change(*contents_);
  merge(*this, other, {});
  return *this;
}

}  // namespace tdstore
