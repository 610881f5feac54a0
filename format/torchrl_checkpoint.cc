#include "format/torchrl_checkpoint.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "format/file_names.h"
#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

using core::Node;

// A dotted path names nested folders.
void add_leaf(const Json& entry, Node& root) {
  Node tensor{.kind = Node::Kind::tensor,
              .shape = parse_shape(entry.at("shape")),
              .dtype = parse_dtype_field(entry.at("dtype"))};
  byte_size(tensor.dtype, tensor.shape);
  if (tensor.shape.empty()) fail<Malformed>("{} has no rows", quote(entry.name));
  if (root.shape.empty()) root.shape = {tensor.shape[0]};
  Node* group = &root;
  std::string_view path = entry.name;
  for (size_t depth = 0;; ++depth) {
    const size_t dot = path.find('.');
    const std::string name(path.substr(0, dot));
    auto found = std::ranges::find(group->children, name, &Node::name);
    const bool exists = found != group->children.end();
    if (depth >= kMaxDepth || !is_safe_unescaped(name, true) ||
        (exists && (dot == std::string_view::npos || found->kind != Node::Kind::dict))) {
      fail<Malformed>("{:.200} is not a usable path", quote(entry.name));
    }
    if (dot == std::string_view::npos) {
      tensor.name = name;
      group->children.push_back(std::move(tensor));
      return;
    }
    group =
        exists ? &*found : &group->children.emplace_back(Node{.name = name, .shape = root.shape});
    path.remove_prefix(dot + 1);
  }
}

}  // namespace

StorageMetadata parse_storage_metadata(std::string_view text) {
  const Json meta = Json::parse(text);
  StorageMetadata result{.elements = meta.at("len").as_count(), .pytree = {}};
  if (!meta.at("is_pytree").as_bool()) return result;
  const std::vector<Json>& entries = meta.at("metadata").as_object();
  if (entries.size() > kMaxStoreEntries)
    fail<Malformed>("it has more keys than the limit of {}", kMaxStoreEntries);
  Node& root = result.pytree.emplace();
  for (const Json& entry : entries) add_leaf(entry, root);
  return result;
}

WriterMetadata parse_writer_metadata(std::string_view text) {
  const Json meta = Json::parse(text);
  const auto count = [&](std::string_view name) -> std::optional<int64_t> {
    const Json* value = meta.find(name);
    if (value == nullptr) return std::nullopt;
    if (value->as_count() > kMaxRows) fail<Malformed>("{} is past the limit of 2^55", quote(name));
    return value->as_count();
  };
  return {count("cursor"), count("write_count")};
}

CheckpointPriorities parse_sampler_metadata(std::string_view text) {
  const auto number = [](const Json& value) {
    double parsed = -1;
    if (value.is(Json::Type::number))
      std::from_chars(value.text.data(), value.text.data() + value.text.size(), parsed);
    if (!(parsed >= 0 && parsed <= std::numeric_limits<float>::max()))
      fail<Malformed>("{:.80} is not a finite number that is zero or more", value.dump());
    return parsed;
  };
  const Json meta = Json::parse(text);
  CheckpointPriorities saved{number(meta.at("_alpha")), number(meta.at("_eps"))};
  // A list of the value and its slot, which holds null before the first write.
  if (const Json* largest = meta.find("_max_priority");
      largest != nullptr && !largest->items.empty() && largest->items[0].is(Json::Type::number))
    saved.largest = std::max(static_cast<float>(number(largest->items[0])), 1.F);
  return saved;
}

float CheckpointPriorities::of_row(int64_t row) const {
  const auto* all = reinterpret_cast<const double*>(leaves.get());
  const double* first = all + row * slots_per_row;
  return of_slot(std::max_element(first, first + slots_per_row) - all);
}

float CheckpointPriorities::of_slot(int64_t slot) const {
  const double leaf = reinterpret_cast<const double*>(leaves.get())[slot];
  const double priority = std::pow(leaf, 1 / alpha) - eps;
  if (alpha == 0 || !(priority <= std::numeric_limits<float>::max())) return largest;
  return priority > 0 ? static_cast<float>(priority) : 0;
}

int64_t checkpoint_rows(const Shape& batch_size, int64_t elements, const WriterMetadata& writer) {
  // With ndim=2 a row is one step of every environment, and `len` counts elements. The setting is
  // not saved: only the writer's count tells it from rows that have a batch dimension of their own.
  const int64_t environments = batch_size.size() > 1 ? batch_size[1] : 0;
  if (environments == 0 || elements % environments != 0) return elements;
  const int64_t steps = elements / environments;
  const bool counts_elements = elements > batch_size[0] ||
                               steps == (writer.write_count ? writer.write_count : writer.cursor);
  return counts_elements ? steps : elements;
}

}  // namespace tdstore::format
