// Exporting tensordict's layout, to a folder or an archive.

#include "format/file_names.h"
#include "format/limits.h"
#include "format/meta_json.h"
#include "format/shape.h"
#include "store/convert/writers.h"

namespace tdstore::convert {
namespace {

constexpr std::string_view kMemmapLayout = "tensordict's layout";

class MemmapWriter {
 public:
  MemmapWriter(const Export& job, FileSet& files, std::string folder, int64_t rows)
      : job_(job),
        files_(files),
        folder_(std::move(folder)),
        root_(job.source.layout()),
        outputs_(job.source.leaves().size()) {
    set_rows(root_, rows);
    size_t leaf = 0;
    for_each_entry(root_, [&](const Key& /*key*/, const Node& node) {
      if (node.kind != Node::Kind::dict) outputs_[leaf++].node = const_cast<Node*>(&node);
    });
  }

  void write() {
    format::check_writable(root_);
    measure_ragged();
    for (size_t i = 0; i < outputs_.size(); ++i) add_files(job_.source.leaves()[i], outputs_[i]);
    job_.scan([&](size_t leaf, Positions /*positions*/, const Items& items) {
      append(job_.source.leaves()[leaf], items, outputs_[leaf]);
    });
    write_metadata(root_, {});
  }

 private:
  struct Output {
    Node* node = nullptr;
    size_t values_file = 0;
    size_t sizes_file = 0;
    int64_t ragged_bytes = 0;
  };

  // An archive needs every size first, and a ragged key's shows only by reading it.
  void measure_ragged() {
    const std::vector<Leaf>& leaves = job_.source.leaves();
    for (size_t i = 0; i < leaves.size(); ++i) {
      const bool is_ragged = leaves[i].form == Leaf::Form::ragged;
      if (is_ragged && leaves[i].shape.size() > 1)
        refuse_key(leaves[i].key, kMemmapLayout,
                   "it has several ragged tensors in each row, which jsonl can hold");
      job_.source.skip(i, !is_ragged);
    }
    const auto measure = [&](size_t leaf, Positions /*positions*/, const Items& items) {
      outputs_[leaf].ragged_bytes += items.bytes;
    };
    job_.source.scan_leaves(job_.rows, measure, {});
    for (size_t i = 0; i < leaves.size(); ++i) job_.source.skip(i, false);
  }

  void add_files(const Leaf& leaf, Output& output) {
    Node& node = *output.node;
    const std::string stem = format::join(folder_, format::relative_path(leaf.key));
    if (leaf.form == Leaf::Form::dense) {
      // Stock tensordict expects no file for a tensor without elements.
      if (const int64_t bytes = format::byte_size(node.dtype, node.shape); bytes > 0)
        output.values_file = files_.add(stem + format::kTensorSuffix, bytes);
    } else if (leaf.form == Leaf::Form::ragged) {
      const Node table{.shape = {job_.shape_of(leaf)[0], leaf.rank}};
      node.kind = Node::Kind::ragged;
      node.children = {Node{.dtype = leaf.dtype}, table};
      output.values_file = files_.add(stem + format::kTensorSuffix, output.ragged_bytes);
      output.sizes_file =
          files_.add(stem + format::kSizesSuffix, format::byte_size(DType::int64, table.shape));
    } else if (node.kind == Node::Kind::value_stack) {
      if (node.shape[0] == 0)
        refuse_key(leaf.key, kMemmapLayout, "a stack of non-tensor values cannot be empty");
      node.text.clear();
    }
  }

  void append(const Leaf& leaf, const Items& items, const Output& output) {
    if (items.bytes > 0) files_.append(output.values_file, items.data.get(), items.bytes);
    if (!items.sizes.empty())
      files_.append(output.sizes_file, items.sizes.data(), 8 * std::ssize(items.sizes));
    if (output.node->kind != Node::Kind::value_stack) return;
    refuse_bytes(leaf, items, kMemmapLayout);
    std::string& text = output.node->text;
    for (const std::string& value : items.values) text.append(text.empty() ? "[" : ",") += value;
    if (std::ssize(text) > format::kMaxJsonBytes)
      refuse_key(leaf.key, kMemmapLayout, "its values are past the limit of one JSON file");
  }

  void write_metadata(Node& node, const Key& key) {
    if (node.kind == Node::Kind::tensor || node.kind == Node::Kind::ragged) return;
    if (node.kind == Node::Kind::value_stack) node.text += "]";
    std::string text;
    try {
      text = format::write_meta(node).dump();
    } catch (const format::Malformed& error) {
      refuse_key(key, kMemmapLayout, error.what());
    }
    const std::string folder = format::relative_path(key);
    files_.add_text(format::join(folder_, format::join(folder, format::kMetaFile)), text);
    for (size_t i = 0; i < node.children.size(); ++i) {
      Node& child = node.children[i];
      write_metadata(child,
                     key.child(node.kind == Node::Kind::stack ? std::to_string(i) : child.name));
    }
  }

  const Export& job_;
  FileSet& files_;
  std::string folder_;
  Node root_;
  std::vector<Output> outputs_;
};

}  // namespace

void write_memmap_tree(const Export& job, FileSet& files, const std::string& folder,
                       std::optional<int64_t> capacity) {
  MemmapWriter(job, files, folder, capacity.value_or(job.rows.count)).write();
}

}  // namespace tdstore::convert
