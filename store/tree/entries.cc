#include "store/tree/entries.h"

#include <map>

#include "format/json.h"
#include "format/limits.h"

namespace tdstore::core {
namespace {

void visit_entries(const Node& node, const Key& key,
                   const std::function<void(const Key&, const Node&)>& visit) {
  if (!is_container(node) || (node.children.empty() && !key.names.empty())) {
    visit(key, node);
    return;
  }
  for (size_t i = 0; i < node.children.size(); ++i)
    visit_entries(node.children[i], key.child(member_name(node, i)), visit);
}

}  // namespace

bool is_container(const Node& node) {
  return node.kind == Node::Kind::dict || node.kind == Node::Kind::stack;
}

std::string member_name(const Node& container, size_t index) {
  return container.kind == Node::Kind::stack ? std::to_string(index)
                                             : container.children[index].name;
}

void for_each_entry(const Node& root, const std::function<void(const Key&, const Node&)>& visit) {
  visit_entries(root, {}, visit);
}

Node nest(std::vector<std::pair<Key, Node>> leaves) {
  Node root;
  // Each key's place among its siblings.
  std::map<Key, size_t> places;
  for (auto& [key, leaf] : leaves) {
    if (key.names.size() > format::kMaxDepth) {
      fail<format::Malformed>("{:.200} nests deeper than the limit of {}", quote_key(key),
                              format::kMaxDepth);
    }
    Node* node = &root;
    Key prefix;
    for (const std::string& name : key.names) {
      prefix.names.push_back(name);
      const auto [place, is_new] = places.emplace(prefix, node->children.size());
      if (is_new) node->children.push_back({.name = name});
      node = &node->children[place->second];
      if (node->kind != Node::Kind::dict || (!is_new && prefix == key))
        fail<format::Malformed>("{} appears twice", quote_key(prefix));
    }
    *node = std::move(leaf);
    node->name = key.names.back();
  }
  return root;
}

}  // namespace tdstore::core
