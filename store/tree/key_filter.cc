#include "store/tree/key_filter.h"

#include "format/limits.h"
#include "format/text.h"

namespace tdstore::core {
namespace {

// It has no children to visit and already wants all, so enter() never writes to it. Not a
// function's static, which a fork can leave half made.
KeyFilter all_keys_filter{Keys()};

}  // namespace

KeyFilter::KeyFilter(const Keys& keys) : wants_all_(keys.empty()) {
  for (const Key& key : keys) {
    if (key.names.size() > format::kMaxDepth)
      fail<ArgumentError>("a key has more names than the limit of {}", format::kMaxDepth);
    KeyFilter* filter = this;
    for (const std::string& name : key.names) filter = &filter->children_[name];
    filter->wants_all_ = true;
  }
}

KeyFilter* KeyFilter::enter(const std::string& name) {
  const auto found = children_.find(name);
  if (found != children_.end()) {
    found->second.found_ = true;
    found->second.wants_all_ |= wants_all_;
    return &found->second;
  }
  if (!wants_all_) return nullptr;
  return &all_keys_filter;
}

void KeyFilter::prune(Node& node) {
  if (node.kind == Node::Kind::stack) {
    for (Node& member : node.children) prune(member);
  } else if (node.kind == Node::Kind::dict) {
    std::erase_if(node.children, [&](const Node& child) { return enter(child.name) == nullptr; });
    for (Node& child : node.children) enter(child.name)->prune(child);
  }
}

void KeyFilter::check_all_found(std::string_view path, const Key& prefix) const {
  for (const auto& [name, child] : children_) {
    if (!child.found_) fail_missing_key(path, prefix.child(name));
    child.check_all_found(path, prefix.child(name));
  }
}

Node keep_keys(Node root, const Keys& keys, std::string_view path) {
  KeyFilter filter(keys);
  filter.prune(root);
  filter.check_all_found(path);
  return root;
}

void fail_missing_key(std::string_view path, const Key& key) {
  const bool looks_nested = key.names.size() == 1 && key.names[0].find('/') != std::string::npos;
  fail<MissingKeyError>("{} has no {}; {}", quote(path), quote_key(key),
                        looks_nested ? "a nested key is a tuple of names, not one name with slashes"
                                     : "`tdstore ls` lists its keys");
}

}  // namespace tdstore::core
