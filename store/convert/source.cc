#include "store/convert/source.h"

#include <algorithm>

#include "format/shape.h"
#include "store/convert/supplied.h"
#include "store/os/waiting.h"
#include "store/rows/positions.h"

namespace tdstore::convert {
namespace {

// Small enough to stay in the cache between reading and use.
constexpr int64_t kChunkBytes = 1 << 20;
// With many keys, each still gets a chunk that is worth a system call.
constexpr int64_t kChunkBytesPerKey = 16 << 10;
constexpr int64_t kMostChunkBytes = 32 << 20;

// In case a long run of short ragged rows is followed by very long ones.
constexpr int64_t kMostVariableRows = 512;

void collect_leaves(const Node& node, const Key& key, const Shape& batch_size, bool in_stack,
                    std::vector<Leaf>& leaves) {
  if (core::is_container(node)) {
    for (size_t i = 0; i < node.children.size(); ++i) {
      collect_leaves(node.children[i], key.child(core::member_name(node, i)), batch_size,
                     in_stack || node.kind == Node::Kind::stack, leaves);
    }
    return;
  }
  Leaf& leaf = leaves.emplace_back(leaf_of(key, node));
  leaf.in_stack = in_stack;
  leaf.by_row = !in_stack && leaf.form != Leaf::Form::opaque && !batch_size.empty() &&
                !leaf.shape.empty() && leaf.shape[0] == batch_size[0];
}

void change_rows(Node& node, int64_t old_rows, int64_t rows) {
  if (node.kind == Node::Kind::stack || node.shape.empty() || node.shape[0] != old_rows) return;
  node.shape[0] = rows;
  if (node.kind != Node::Kind::dict) return;
  for (Node& child : node.children) change_rows(child, old_rows, rows);
}

bool has_contents(const Leaf& leaf) {
  return leaf.form == Leaf::Form::dense ? format::byte_size(leaf.dtype, leaf.shape) > 0
                                        : leaf.form != Leaf::Form::opaque;
}

int64_t memory_of(const Items& items) {
  int64_t bytes = items.bytes + 8 * std::ssize(items.sizes);
  for (const std::string& value : items.values) bytes += 32 + std::ssize(value);
  return bytes;
}

// The sizes of ragged and text rows show only as they are read, so chunks start small and grow.
int64_t next_count(int64_t count, int64_t bytes_read, int64_t budget) {
  constexpr int64_t kBytesOfPosition = 24;
  return std::clamp<int64_t>(budget / (bytes_read / count + kBytesOfPosition), 1, 4 * count);
}

void collect_entries(const Node& node, int32_t parent, const Source& source, core::Schema& schema) {
  using Kind = core::Entry::Kind;
  const bool is_group = node.kind == Node::Kind::dict;
  const Leaf leaf = is_group ? Leaf{.shape = node.shape} : leaf_of({}, node);
  const bool is_shared = leaf.form == Leaf::Form::values && leaf.shape.empty();
  if (leaf.form == Leaf::Form::opaque ||
      (!is_shared && (leaf.shape.empty() || leaf.shape[0] != source.rows())))
    return;
  const std::ptrdiff_t skipped = source.environments() > 0 ? 2 : 1;
  core::Entry entry{
      node.name,
      parent,
      is_group,
      leaf.dtype,
      {leaf.shape.begin() + std::min(skipped, std::ssize(leaf.shape)), leaf.shape.end()}};
  if (leaf.form != Leaf::Form::dense) {
    entry.kind = leaf.form == Leaf::Form::values ? Kind::value : Kind::ragged;
    entry.shape = schema[parent].shape;
    entry.rank = static_cast<int32_t>(std::max<int64_t>(leaf.rank, 1));
  }
  const auto index = static_cast<int32_t>(schema.size());
  schema.push_back(std::move(entry));
  if (!is_group) return;
  for (const Node& child : node.children) collect_entries(child, index, source, schema);
}

}  // namespace

int64_t Leaf::pieces_in_item() const { return format::byte_size(DType::uint8, item_shape()); }

std::string Leaf::type_name() const {
  switch (form) {
    case Form::dense: return std::string(dtype_name(dtype));
    case Form::ragged: return fmt::format("ragged {}", dtype_name(dtype));
    case Form::values: return "non-tensor";
    default: return "unreadable";
  }
}

RowList RowList::of(std::vector<int64_t> positions) {
  return {.count = std::ssize(positions), .list = std::move(positions)};
}

RowList RowList::of(const Slice& slice, int64_t rows) {
  const core::Stride stride = core::resolve(slice, rows);
  return {stride.start, stride.count, stride.step};
}

std::vector<int64_t> RowList::chunk(int64_t first, int64_t most) const {
  std::vector<int64_t> positions(std::min(most, count - first));
  for (int64_t i = 0; i < std::ssize(positions); ++i) positions[i] = (*this)[first + i];
  return positions;
}

RowList RowList::within(int64_t first, int64_t stop) const {
  std::vector<int64_t> positions = chunk(0, count);
  std::erase_if(positions, [&](int64_t position) { return position < first || position >= stop; });
  return of(std::move(positions));
}

Source::Source(core::Description description) : description_(std::move(description)) {
  collect_leaves(layout(), {}, layout().shape, false, leaves_);
  skipped_.resize(leaves_.size());
}

std::vector<Items> Source::read(Positions rows) {
  std::vector<size_t> chosen;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    if (is_read_by_row(i)) chosen.push_back(i);
  }
  std::vector<Items> found = read_leaves(chosen, rows);
  std::vector<Items> items(leaves_.size());
  for (size_t i = 0; i < chosen.size(); ++i) items[chosen[i]] = std::move(found[i]);
  return items;
}

Items Source::read_leaf(size_t leaf, Positions items) {
  return std::move(read_leaves({&leaf, 1}, items)[0]);
}

int64_t Source::scan_rows(const RowList& rows, const RowVisitor& visit,
                          const ScanOptions& options) {
  const int64_t budget =
      std::clamp(kChunkBytesPerKey * std::ssize(leaves_), kChunkBytes, kMostChunkBytes);
  const auto is_dense = [](const Leaf& leaf) { return leaf.form == Leaf::Form::dense; };
  const int64_t most_rows = std::ranges::all_of(leaves_, is_dense) ? budget : kMostVariableRows;
  int64_t visited = 0;
  for (int64_t done = 0, count = 1, lead = 1; done < rows.count; os::check_interrupt()) {
    const std::vector<int64_t> positions = rows.chunk(done, count);
    std::vector<Items> items;
    try {
      items = read(positions);
    } catch (const EvictedError&) {
      if (!options.skips_evicted) throw;
      // Each loss doubles the head start on the writers.
      const int64_t resume_at = first_live_position() + std::exchange(lead, 2 * lead);
      for (++done; done < rows.count && rows[done] < resume_at;) ++done;
      continue;
    }
    visit(positions, items);
    if (options.observer) options.observer(positions, items);
    done += std::ssize(positions);
    visited += std::ssize(positions);
    int64_t bytes = 0;
    for (const Items& read : items) bytes += memory_of(read);
    count = std::min(next_count(std::ssize(positions), bytes, budget), most_rows);
    if (options.progress) options.progress(done, rows.count);
  }
  return visited;
}

void Source::scan_some(const std::function<bool(size_t leaf)>& wants, const RowList& rows,
                       const RowVisitor& visit, const ScanOptions& options) {
  const std::vector<bool> before = skipped_;
  for (size_t i = 0; i < leaves_.size(); ++i) skipped_[i] = !wants(i);
  scan_rows(rows, visit, options);
  skipped_ = before;
}

int64_t Source::scan_leaves(const RowList& rows, const LeafVisitor& visit,
                            const ScanOptions& options) {
  const auto visit_each = [&](Positions positions, const std::vector<Items>& items) {
    for (size_t i = 0; i < leaves_.size(); ++i) {
      if (is_read_by_row(i)) visit(i, positions, items[i]);
    }
  };
  // There can be any number of rows or items with no data behind them.
  bool reads_rows = false;
  for (size_t i = 0; i < leaves_.size(); ++i)
    reads_rows |= is_read_by_row(i) && has_contents(leaves_[i]);
  const int64_t visited = reads_rows ? scan_rows(rows, visit_each, options) : rows.count;
  for (size_t i = 0; i < leaves_.size(); ++i) {
    if (!leaves_[i].by_row && !skipped_[i] && has_contents(leaves_[i])) scan_leaf(i, visit);
  }
  return visited;
}

void Source::scan_leaf(size_t leaf, const LeafVisitor& visit) {
  const RowList all{.count = leaves_[leaf].items()};
  for (int64_t done = 0, count = 1; done < all.count; os::check_interrupt()) {
    const std::vector<int64_t> positions = all.chunk(done, count);
    const Items items = read_leaf(leaf, positions);
    visit(leaf, positions, items);
    done += items.count;
    count = next_count(items.count, memory_of(items), kChunkBytes);
  }
}

Leaf leaf_of(const Key& key, const Node& node) {
  using Form = Leaf::Form;
  if (node.is_pickled)
    return {.key = key, .form = Form::opaque, .why = "it is a pickle, which is never opened"};
  switch (node.kind) {
    case Node::Kind::tensor: {
      Leaf leaf{key, Form::dense, node.dtype, node.shape};
      if (const Supplier* supplier = supplier_of(node)) leaf.origin = supplier->origin;
      return leaf;
    }
    case Node::Kind::ragged:
      return {key, Form::ragged, node.dtype, node.shape, node.children.at(1).shape.at(1)};
    case Node::Kind::jagged:
      if (node.dim == 1)
        return {key,
                Form::ragged,
                node.dtype,
                {node.children.at(1).shape.at(0) - 1},
                std::ssize(node.children[0].shape)};
      return {.key = key, .form = Form::opaque, .why = "it is jagged in a later dimension"};
    case Node::Kind::value: return {.key = key, .form = Form::values};
    case Node::Kind::value_stack: return {.key = key, .form = Form::values, .shape = node.shape};
    default: return {.key = key, .form = Form::opaque, .why = node.text};
  }
}

core::Schema schema_of(const Source& source) {
  core::Schema schema;
  if (source.layout().kind == Node::Kind::dict) collect_entries(source.layout(), 0, source, schema);
  if (schema.empty()) schema.push_back({.is_group = true});
  return schema;
}

void set_rows(Node& root, int64_t rows) {
  if (!root.shape.empty()) change_rows(root, root.shape[0], rows);
}

void refuse_key(const Key& key, std::string_view target, std::string_view why) {
  fail<SchemaError>("{:.400} cannot go into {}: {}; leave it out with exclude= (--exclude)",
                    quote_key(key), target, why);
}

void require_rows(const Source& source, std::string_view target) {
  const Leaf* first = nullptr;
  for (const Leaf& leaf : source.leaves()) {
    if (leaf.form == Leaf::Form::opaque) refuse_key(leaf.key, target, leaf.why);
    if (leaf.in_stack) {
      refuse_key(leaf.key, target,
                 "it is in a lazy stack whose members are not rows with the same keys");
    }
    if (leaf.shape.empty()) {
      if (leaf.form == Leaf::Form::values) continue;
      refuse_key(leaf.key, target, "it is one number, not one for each row");
    }
    if (first == nullptr) first = &leaf;
    if (leaf.shape[0] != (source.has_rows() ? source.rows() : first->shape[0])) {
      refuse_key(leaf.key, target,
                 fmt::format("it has {} rows, but {} has {}", leaf.shape[0],
                             source.has_rows() ? "the batch" : quote_key(first->key),
                             source.has_rows() ? source.rows() : first->shape[0]));
    }
  }
  if (!source.has_rows()) fail<SchemaError>("{} needs rows, but the source has no tensors", target);
}

}  // namespace tdstore::convert
