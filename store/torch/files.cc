// Whole TensorDicts on disk.

#include <ATen/ops/empty.h>

#include "store/torch/convert.h"
#include "store/torch/elements.h"

namespace tdstore {
namespace {

void check_savable(const TensorDict& td) {
  visit_leaves(td, [](const Value& leaf, const Trail& trail) {
    if (leaf.ragged() == nullptr || leaf.shape().size() == 1) return;
    fail<SchemaError>(
        "{} is ragged with batch size {}, and the format holds ragged entries of one batch "
        "dimension only; reshape to one",
        trail.text(), sizes_text(leaf.shape()));
  });
}

// Gives the tensors of a tree their shapes, and no data, which a save takes for zeros.
void restore_shapes(core::Node& node, const TensorDict& td) {
  const Contents& from = contents_of(td);
  for (size_t i = 0; i < from.size(); ++i) {
    if (const TensorDict* nested = from[i].nested()) restore_shapes(node.children[i], *nested);
    if (from[i].tensor() == nullptr) continue;
    node.children[i].shape = from[i].shape().vec();
    node.children[i].data = nullptr;
  }
}

}  // namespace

void save(const TensorDict& td, const Path& path, const SaveOptions& options) {
  check_savable(td);
  core::save(to_node(td), path, options);
}

TensorDict load(const Path& path, const LoadOptions& options) {
  std::vector<std::string> warnings;
  TensorDict td = from_node(core::load(path, options, false, &warnings));
  pass_on(warnings);
  visit_leaves(td, [&](const Value& leaf, const Trail& /*trail*/) {
    if (const NonTensor* entry = leaf.non_tensor())
      ElementsAccess::cells(*entry)->is_read_only = options.write_through;
  });
  return td.lock_();
}

TensorDict TensorDict::memmap(const Path& path) const {
  save(*this, path);
  return load(path, {.write_through = true});
}

TensorDict TensorDict::memmap_like(const Path& path) const {
  check_savable(*this);
  core::Node root = to_node(
      map_leaves(*this, [](const Value& leaf, const Trail& /*trail*/) -> std::optional<Value> {
        if (const at::Tensor* tensor = leaf.tensor()) return at::empty({0}, tensor->scalar_type());
        if (leaf.ragged() == nullptr) return leaf;
        return map_components(*leaf.ragged(), [](const at::Tensor& one) {
          return at::empty(one.sizes(), one.scalar_type()).zero_();
        });
      }));
  restore_shapes(root, *this);
  core::save(root, path);
  return load(path, {.write_through = true});
}

}  // namespace tdstore
