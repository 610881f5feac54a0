// Between a tree and the flat list of its entries.
#pragma once

#include <functional>

#include "tdstore/core/tree.h"

namespace tdstore::core {

// Whether it is a TensorDict or a lazy stack.
bool is_container(const Node& node);
// A lazy stack's members are named by number.
std::string member_name(const Node& container, size_t index);

// Visits what is not a container, and the containers that are empty.
void for_each_entry(const Node& root, const std::function<void(const Key&, const Node&)>& visit);

// Makes groups for the keys' prefixes. Throws format::Malformed if two keys collide.
Node nest(std::vector<std::pair<Key, Node>> leaves);

}  // namespace tdstore::core
