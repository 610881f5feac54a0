// save and load. Plain TensorDicts and tensors are handled here, and the other kinds of entry by
// tdstore._trees and the output's helper.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "format/limits.h"
#include "format/text.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/output.h"
#include "tools/python/bindings/tensors.h"

namespace tdstore::python {
namespace {

using core::Node;
using Kind = Node::Kind;

class TreeInput {
 public:
  explicit TreeInput(bool allow_pickle) : allow_pickle_(allow_pickle) {}

  Node read(nb::handle value, const Key& key) {
    if (key.names.size() > format::kMaxDepth)
      fail<SchemaError>("{:.200} nests deeper than the limit of {}", quote_key(key),
                        format::kMaxDepth);
    if (std::optional<Dense> dense = as_dense(value)) return tensor_node(std::move(*dense));
    const nb::object part =
        Library::get().trees.call("describe", value, to_message(quote_key(key)), allow_pickle_);
    const auto kind = nb::cast<Kind>(part.attr("kind"));
    if (kind == Kind::tensor) return tensor_node(as_dense(part.attr("array")).value());
    const auto text = nb::cast<nb::bytes>(part.attr("text"));
    Node node{.kind = kind,
              .shape = nb::cast<Shape>(part.attr("shape")),
              .dim = nb::cast<int64_t>(part.attr("dim")),
              .dim_names = nb::cast<decltype(Node::dim_names)>(part.attr("dim_names")),
              .text = {text.c_str(), text.size()},
              .is_pickled = nb::cast<bool>(part.attr("is_pickled")),
              .is_metadata = nb::cast<bool>(part.attr("is_metadata"))};
    for (const auto& [name, child] : nb::cast<nb::dict>(part.attr("children"))) {
      node.children.push_back(read(child, key.child(name_of(name))));
      node.children.back().name = name_of(name);
    }
    return node;
  }

 private:
  Node tensor_node(Dense dense) {
    owners_.push_back(std::move(dense.owner));
    const core::Bytes borrowed(core::Bytes(),
                               static_cast<std::byte*>(const_cast<void*>(dense.data)));
    return {.kind = Kind::tensor,
            .shape = {dense.shape.begin(), dense.shape.end()},
            .dtype = dense.dtype,
            .data = borrowed};
  }

  bool allow_pickle_;
  std::vector<nb::object> owners_;
};

}  // namespace

nb::object Output::tree(Node node) const {
  if (node.kind == Kind::tensor) return array(node.dtype, node.shape, std::move(node.data));
  const nb::dict children;
  bool is_plain = node.kind == Kind::dict && node.dim_names.empty();
  for (size_t i = 0; i < node.children.size(); ++i) {
    Node& child = node.children[i];
    is_plain &= child.kind != Kind::pickled_fields;
    const std::string name = node.kind == Kind::dict ? child.name : std::to_string(i);
    children[nb::str(name.data(), name.size())] = tree(std::move(child));
  }
  if (is_plain) return group(children, batch_size(node.shape));
  const nb::bytes text(node.text.data(), node.text.size());
  return helper().call(
      "build", Library::get().forms.call("Part", node.kind, node.shape, children, node.dim,
                                         node.dim_names, text, node.is_pickled, node.is_metadata));
}

void bind_trees(nb::module_& module) {
  nb::enum_<Kind>(module, "Kind")
      .value("dict", Kind::dict)
      .value("stack", Kind::stack)
      .value("tensor", Kind::tensor)
      .value("ragged", Kind::ragged)
      .value("jagged", Kind::jagged)
      .value("single", Kind::value)  // Python's enumerations keep "value" for themselves
      .value("value_stack", Kind::value_stack)
      .value("pickled_fields", Kind::pickled_fields);

  module.def("save", [](nb::handle data, const Path& path, bool sync, bool allow_pickle) {
    TreeInput input(allow_pickle);
    const Node root = input.read(data, {});
    call_engine([&] { core::save(root, path, {.sync = sync}); });
  });

  module.def(
      "load",
      [](const Path& path, nb::handle keys, bool write_through, bool allow_pickle,
         nb::handle name) {
        const Output output(name);
        const LoadOptions options{to_keys(keys), write_through};
        std::vector<std::string> warnings;
        Node root = call_engine([&] { return core::load(path, options, allow_pickle, &warnings); });
        for (const std::string& message : warnings) warn(message);
        return output.tree(std::move(root));
      },
      nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace tdstore::python
