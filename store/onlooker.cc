#include "store/onlooker.h"

#include "store/describe.h"
#include "store/handle.h"
#include "store/lifecycle/attach.h"

namespace tdstore::core {

Onlooker::Onlooker(const Path& path)
    : store_(std::make_shared<Handle>(attach(os::resolve(path), {.is_onlooker = true}), false)) {}

bool Onlooker::is_in_place() const {
  const Handle::Use session(*store_.handle_);
  const Home& home = session->home();
  return home.root.is_at(home.root.path()) && !home.is_deleted();
}

Description Onlooker::describe() const { return describe_session(*Handle::Use(*store_.handle_)); }

std::vector<int64_t> Onlooker::hidden_among(IdRange ids) const {
  const Handle::Use session(*store_.handle_);
  const Reading reading(session->ring());
  ids = {std::max(ids.start, reading.window().tail), std::min(ids.stop, reading.window().head)};
  return ids.size() > 0 ? session->hiding().list(reading, ids) : std::vector<int64_t>();
}

std::optional<std::vector<int64_t>> Onlooker::take_changed_ids() {
  const Handle::Use session(*store_.handle_);
  const Reading reading(session->ring());
  const std::optional<Reading::Updates> earlier = std::exchange(seen_, reading.updates());
  std::vector<int64_t> ids;
  if (!earlier || !reading.list_updated_since(*earlier, ids)) return std::nullopt;
  return ids;
}

}  // namespace tdstore::core
