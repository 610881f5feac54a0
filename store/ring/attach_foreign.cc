// Presents a stock directory or a TorchRL checkpoint as a read-only store.

#include "format/shape.h"
#include "store/ring/attach.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {
namespace {

struct Columns {
  Schema schema;
  std::vector<Bytes> data;
};

void collect(const Session& session, const Node& node, const Key& key, int32_t parent,
             const Shape& batch_size, Columns& columns) {
  const bool is_group = node.kind == Node::Kind::dict;
  if ((!is_group && node.kind != Node::Kind::tensor) ||
      !format::starts_with(node.shape, batch_size)) {
    session.options.warnings->add(
        fmt::format("{} of {} is left out, because it is not a dense tensor with an item for each "
                    "row; load() reads it, or import_data() for a checkpoint",
                    quote_key(key), quote(session.path.native())));
    return;
  }
  const auto index = static_cast<int32_t>(columns.schema.size());
  columns.schema.push_back(
      {node.name, parent, is_group, node.dtype, {node.shape.begin() + 1, node.shape.end()}});
  columns.data.push_back(node.data);
  for (const Node& child : node.children)
    collect(session, child, key.child(child.name), index, node.shape, columns);
}

Window window_of(const Foreign& foreign) {
  const int64_t rows = foreign.description.rows.value_or(0);
  if (foreign.description.capacity.value_or(0) == 0) return {.head = rows};
  return {*foreign.description.capacity, foreign.first_id - foreign.first_slot, foreign.first_id,
          foreign.first_id + rows};
}

}  // namespace

std::unique_ptr<Session> attach_foreign(const Path& path, const SessionOptions& options) {
  const uint64_t directory_id = os::status(path).value_or(os::Status()).id;
  auto session = attach_tree(path, options, read_foreign(path, {.with_priorities = true}));
  session->directory_id = directory_id;
  return session;
}

std::unique_ptr<Session> attach_tree(const Path& path, const SessionOptions& options,
                                     Foreign foreign) {
  auto session = std::make_unique<Session>(path, options);
  Node& root = foreign.description.root;
  if (root.kind != Node::Kind::dict || root.shape.empty()) {
    fail<UnsupportedError>("{} is {}, so it has no rows to open as a store; load() reads it",
                           quote(path.native()),
                           root.kind == Node::Kind::dict ? "a TensorDict without a batch dimension"
                                                         : "not a plain TensorDict");
  }
  if (root.shape[0] >= format::kMaxRows / 2)
    fail<CorruptError>("{} has more rows than the limit of 2^54", quote(path.native()));
  for (const std::string& text : foreign.description.warnings) session->options.warnings->add(text);
  Columns columns;
  collect(*session, root, {}, 0, root.shape, columns);
  const Window window = window_of(foreign);
  session->capacity = window.capacity;
  session->manifest = {.end_keys = options.end_keys, .episode_key = options.episode_key};
  session->own_state.reset_to(
      {.window = window, .largest_priority = foreign.priorities ? foreign.priorities->largest : 1},
      0);
  session->foreign.priorities = std::move(foreign.priorities);
  session->own_state.flushed_head.set(0);
  session->set_table(
      std::make_unique<Table>(ColumnHome{.path = path}, std::move(columns.schema), columns.data));
  return session;
}

}  // namespace tdstore::core
