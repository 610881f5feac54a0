#include "store/lifecycle/foreign.h"

#include "format/shape.h"

namespace tdstore::core {
namespace {

struct Columns {
  Schema schema;
  std::vector<Bytes> data;
};

void collect(const Home& home, const Node& node, const Key& key, int32_t parent,
             const Shape& batch_size, Columns& columns) {
  const bool is_group = node.kind == Node::Kind::dict;
  if ((!is_group && node.kind != Node::Kind::tensor) ||
      !format::starts_with(node.shape, batch_size)) {
    home.warn(
        fmt::format("{} of {} is left out, because it is not a dense tensor with an item for each "
                    "row; load() reads it, or import_data() for a checkpoint",
                    quote_key(key), home.name()));
    return;
  }
  const auto index = static_cast<int32_t>(columns.schema.size());
  columns.schema.push_back(
      {node.name, parent, is_group, node.dtype, {node.shape.begin() + 1, node.shape.end()}});
  columns.data.push_back(node.data);
  for (const Node& child : node.children)
    collect(home, child, key.child(child.name), index, node.shape, columns);
}

Window window_of(const Foreign& foreign) {
  const int64_t rows = foreign.description.rows.value_or(0);
  if (foreign.description.capacity.value_or(0) == 0) return {.head = rows};
  return {*foreign.description.capacity, foreign.first_id - foreign.first_slot, foreign.first_id,
          foreign.first_id + rows};
}

std::unique_ptr<Session> session_on(Home home, Foreign foreign) {
  Node& root = foreign.description.root;
  if (root.kind != Node::Kind::dict || root.shape.empty()) {
    fail<UnsupportedError>("{} is {}, so it has no rows to open as a store; load() reads it",
                           home.name(),
                           root.kind == Node::Kind::dict ? "a TensorDict without a batch dimension"
                                                         : "not a plain TensorDict");
  }
  if (root.shape[0] >= format::kMaxRows / 2)
    fail<CorruptError>("{} has more rows than the limit of 2^54", home.name());
  for (const std::string& warning : foreign.description.warnings) home.warn(warning);
  Columns columns;
  collect(home, root, {}, 0, root.shape, columns);
  home.manifest = {.end_keys = home.options.end_keys, .episode_key = home.options.episode_key};
  return std::make_unique<Session>(std::move(home), window_of(foreign), std::move(columns.schema),
                                   columns.data, foreign.priorities);
}

}  // namespace

std::unique_ptr<Session> attach_foreign(const Path& path, const AttachOptions& options) {
  const uint64_t directory_id = os::status(path).value_or(os::Status()).id;
  return session_on({.path = path, .options = options, .directory_id = directory_id},
                    read_foreign(path, {.with_priorities = true}));
}

std::unique_ptr<Session> attach_tree(const Path& path, const AttachOptions& options,
                                     Foreign foreign) {
  return session_on({path, options}, std::move(foreign));
}

std::unique_ptr<Session> attach_again_if_foreign(Session& session) {
  const Home& home = session.home();
  if (!home.is_foreign()) return nullptr;
  std::unique_ptr<Session> again = attach_foreign(home.path, {});
  if (again->home().directory_id != home.directory_id || again->window() != session.window() ||
      *again->table()->schema() != *session.table()->schema())
    fail<BusyError>("{} has been replaced since it was opened; open it again", home.name());
  return again;
}

}  // namespace tdstore::core
