// load(), for stores and foreign data alike.

#include "format/text.h"
#include "store/lifecycle/attach.h"
#include "store/rows/views.h"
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

}  // namespace tdstore::core
