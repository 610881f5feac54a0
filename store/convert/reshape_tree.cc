#include "store/convert/reshape_tree.h"

#include <algorithm>
#include <map>
#include <set>

#include "format/limits.h"
#include "format/shape.h"
#include "store/convert/json_values.h"
#include "store/convert/suggest.h"
#include "store/tree/streamed.h"

namespace tdstore::convert {
namespace {

using Kind = Node::Kind;

void collect_keys(const Node& node, const Key& key, std::set<Key>& keys) {
  for (const Node& child : node.children) {
    if (node.kind == Kind::stack) collect_keys(child, key, keys);
    if (node.kind == Kind::dict)
      collect_keys(child, *keys.insert(key.child(child.name)).first, keys);
  }
}

class Pruner {
 public:
  Pruner(const Keys& keys, const Keys& exclude)
      : keys_(keys.begin(), keys.end()), exclude_(exclude.begin(), exclude.end()) {}

  // False if nothing of the node is left.
  bool prune(Node& node, const Key& key, bool is_wanted) const {
    if (exclude_.contains(key)) return false;
    is_wanted = is_wanted || keys_.contains(key);
    if (node.kind == Kind::stack) {
      bool any_left = false;
      for (Node& member : node.children) any_left |= prune(member, key, is_wanted);
      return any_left;
    }
    if (node.kind != Kind::dict || node.children.empty()) return is_wanted;
    for (Node& child : std::exchange(node.children, {})) {
      if (prune(child, key.child(child.name), is_wanted)) node.children.push_back(std::move(child));
    }
    return !node.children.empty();
  }

 private:
  std::set<Key> keys_;
  std::set<Key> exclude_;
};

// The members' tensors, one after another.
Node stack_tensors(const std::vector<const Node*>& members) {
  const Node& first = *members[0];
  const auto count = std::ssize(members);
  const auto sizes = std::make_shared<Shape>();
  std::vector<Bytes> parts;
  std::vector<int64_t> offsets{0};
  bool is_ragged = false;
  for (const Node* member : members) {
    is_ragged |= member->shape != first.shape;
    sizes->insert(sizes->end(), member->shape.begin(), member->shape.end());
    parts.push_back(member->data);
    offsets.push_back(offsets.back() + format::byte_size(first.dtype, member->shape));
  }
  Node values{.kind = Kind::tensor,
              .shape = is_ragged ? Shape{offsets.back() / dtype_size(first.dtype)}
                                 : format::with_rows(count, first.shape),
              .dtype = first.dtype};
  values.data = core::streamed([parts, offsets](int64_t offset, void* out, int64_t bytes) {
    auto part = std::ranges::upper_bound(offsets, offset) - offsets.begin() - 1;
    for (int64_t done = 0; done < bytes; ++part) {
      const int64_t size = offsets[part + 1] - offsets[part];
      core::read_bytes(parts[part], 0, static_cast<std::byte*>(out) + done, size);
      done += size;
    }
  });
  if (!is_ragged) return values;
  const Node table{.kind = Kind::tensor,
                   .shape = {count, std::ssize(first.shape)},
                   .dtype = DType::int64,
                   .data = {sizes, reinterpret_cast<std::byte*>(sizes->data())}};
  return {
      .kind = Kind::ragged, .shape = {count}, .dtype = first.dtype, .children = {values, table}};
}

// A stack has a value for each element, so a member's one value for its whole batch is repeated.
std::optional<Node> stack_values(const std::vector<const Node*>& members) {
  const Shape& inner = members[0]->shape;
  double elements = 1;
  for (const int64_t size : inner) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  double added_bytes = 0;
  Node values{.kind = Kind::value_stack, .shape = format::with_rows(std::ssize(members), inner)};
  for (const Node* member : members) {
    const bool is_shared = member->kind == Kind::value;
    if (is_shared) added_bytes += (elements - 1) * static_cast<double>(member->text.size() + 1);
    if (added_bytes > format::kMaxJsonBytes) return std::nullopt;
    values.text += values.text.empty() ? "[" : ",";
    values.text += is_shared ? repeated(member->text, inner) : member->text;
  }
  values.text += "]";
  return values;
}

std::optional<Node> stack_members(const std::vector<const Node*>& members) {
  const Node& first = *members[0];
  for (const Node* member : members) {
    if (member->kind != first.kind || member->dtype != first.dtype || member->is_pickled ||
        member->shape.size() != first.shape.size() ||
        member->children.size() != first.children.size() ||
        (first.kind != Kind::tensor && member->shape != first.shape))
      return std::nullopt;
  }
  if (first.kind == Kind::tensor) return stack_tensors(members);
  if (first.kind == Kind::value || first.kind == Kind::value_stack) return stack_values(members);
  if (first.kind != Kind::dict) return std::nullopt;
  std::map<std::string_view, std::vector<const Node*>> by_name;
  for (const Node* member : members) {
    for (const Node& child : member->children) by_name[child.name].push_back(&child);
  }
  if (by_name.size() != first.children.size()) return std::nullopt;
  Node group{.shape = format::with_rows(std::ssize(members), first.shape)};
  for (const Node& child : first.children) {
    std::optional<Node> stacked = stack_members(by_name[child.name]);
    if (!stacked) return std::nullopt;
    group.children.emplace_back(std::move(*stacked)).name = child.name;
  }
  return group;
}

}  // namespace

std::set<Key> keys_in(const Node& root) {
  std::set<Key> keys;
  collect_keys(root, {}, keys);
  return keys;
}

void choose_keys(Node& root, const Keys& keys, const Keys& exclude, const Path& path) {
  if (keys.empty() && exclude.empty()) return;
  const std::set<Key> present = keys_in(root);
  for (const Keys* given : {&keys, &exclude}) {
    for (const Key& key : *given) {
      if (present.contains(key)) continue;
      std::vector<std::string> names;
      names.reserve(present.size());
      for (const Key& other : present) names.push_back(other.to_string());
      const std::optional<std::string> near = closest(key.to_string(), names);
      if (!near && key.to_string().find(',') != std::string::npos)
        fail<MissingKeyError>("{} has no {}; give each key by itself, without commas",
                              quote(path.native()), quote_key(key));
      fail<MissingKeyError>(
          "{} has no {}; {}", quote(path.native()), quote_key(key),
          near ? fmt::format("did you mean {}?", quote(*near)) : "`tdstore ls` lists its keys");
    }
  }
  if (!Pruner(keys, exclude).prune(root, {}, keys.empty()))
    fail<ArgumentError>("every chosen key of {} is excluded; exclude fewer", quote(path.native()));
}

void restack(Node& node) {
  if (node.kind == Kind::dict) {
    for (Node& child : node.children) restack(child);
  } else if (node.kind == Kind::stack && node.dim == 0) {
    std::vector<const Node*> members;
    members.reserve(node.children.size());
    for (const Node& member : node.children) members.push_back(&member);
    if (std::optional<Node> stacked = stack_members(members)) {
      stacked->name = node.name;
      node = std::move(*stacked);
    }
  }
}

void give_rows(Node& node, int64_t rows) {
  if (node.kind != Kind::dict || !node.shape.empty()) return;
  node.shape = {rows};
  for (Node& child : node.children) give_rows(child, rows);
}

void infer_rows(Node& root) {
  std::set<int64_t> lengths;
  for_each_entry(root, [&](const Key& key, const Node& node) {
    if (const Leaf leaf = leaf_of(key, node); !leaf.shape.empty()) lengths.insert(leaf.shape[0]);
  });
  if (lengths.size() == 1) give_rows(root, *lengths.begin());
}

}  // namespace tdstore::convert
