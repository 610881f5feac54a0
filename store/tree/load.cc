// load() and describe(), for stores and foreign data alike.

#include "format/file_names.h"
#include "format/store_files.h"
#include "format/text.h"
#include "store/ring/attach.h"
#include "store/ring/views.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {
namespace {

struct Refusals {
  std::string message;
  int count = 0;
};

void find_refused(const Node& node, const Key& key, bool allow_pickle, Refusals& refusals) {
  constexpr int kMostNamed = 10;
  const bool needs_pickle = node.is_pickled && !allow_pickle;
  if ((needs_pickle || node.kind == Node::Kind::unreadable) && ++refusals.count <= kMostNamed) {
    const std::string_view reason =
        needs_pickle ? "it is a pickle, which runs code: pass allow_pickle=True if you trust it"
                     : std::string_view(node.text);
    refusals.message += fmt::format("{} ({}); ", quote_key(key), reason);
  }
  for (const Node& child : node.children) {
    if (child.kind == Node::Kind::tensor) continue;
    find_refused(child, node.kind == Node::Kind::stack ? key : key.child(child.name), allow_pickle,
                 refusals);
  }
}

Node load_store(const Path& path, const LoadOptions& options) {
  if (options.write_through) {
    fail<UnsupportedError>(
        "{} is a store, whose rows only update() may change; open it with mode \"r+\"",
        quote(path.native()));
  }
  const std::unique_ptr<Session> session = attach(path, {});
  return session->table() == nullptr ? Node{.shape = {0}}
                                     : to_tree(view_in_slot_order(*session, options.keys));
}

StoreState state_of(Session& session, const Window& window) {
  const LiveState& live = session.state();
  os::LockFile& locks = *session.commit_file;
  const std::string manifest =
      session.folder.open_file(format::kManifestFile).read_all(format::kMaxJsonBytes);
  StoreState state{.ids = window.ids(),
                   .flushed_ids_stop = live.flushed_head.get(),
                   .generation = live.generation.get(),
                   .has_writers = locks.is_held_by_others(kWritersByte),
                   .is_clean = live.dirty.get() == 0,
                   .format_version = format::Json::parse(manifest).at("version").as_int()};
  state.last_flush += std::chrono::microseconds(session.read_commit().time_us);
  for (const int byte :
       locks.bytes_held_by_others(kFirstProcessByte, process_byte(kMostProcessIds, false))) {
    const int pid = (byte - kFirstProcessByte) / 2;
    if (state.processes.empty() || state.processes.back().pid != pid)
      state.processes.push_back({pid});
    state.processes.back().writable = byte == process_byte(pid, true);
  }
  return state;
}

}  // namespace

Node load(const Path& path, const LoadOptions& options, bool allow_pickle) {
  const Path resolved = os::resolve(path);
  if (is_store(resolved)) return load_store(resolved, options);
  Description found =
      read_foreign(resolved, {.options = options, .with_pickles = allow_pickle}).description;
  if (found.kind == "torchrl") {
    fail<UnsupportedError>(
        "{} is a TorchRL checkpoint; open() reads its rows, and load() its 'storage' folder",
        quote(resolved.native()));
  }
  Refusals refusals;
  find_refused(found.root, {}, allow_pickle, refusals);
  if (refusals.count > 0) {
    fail<UnsupportedError>("cannot load from {}: {}leave {} out with keys= to load the rest",
                           quote(resolved.native()), refusals.message,
                           refusals.count == 1 ? "it" : fmt::format("these {}", refusals.count));
  }
  return std::move(found.root);
}

Description describe(const Path& path) {
  const Path resolved = os::resolve(path);
  if (!is_store(resolved)) return read_foreign(resolved, {.with_data = false}).description;
  const std::unique_ptr<Session> session = attach(resolved, {});
  const Window window = session->window();
  Table* table = session->table();
  return {.kind = "store",
          .root = table == nullptr ? Node{.shape = {0}}
                                   : format::schema_tree(*table->schema(), window.size()),
          .rows = window.size(),
          .capacity = session->ring_capacity(),
          .store = state_of(*session, window),
          .warnings = session->options.warnings->take()};
}

}  // namespace tdstore::core
