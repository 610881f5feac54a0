#include "store/describe.h"

#include "format/file_names.h"
#include "format/manifest.h"
#include "format/schema.h"
#include "store/delivery/status.h"
#include "store/lifecycle/attach.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {
namespace {

StoreState state_of(Session& session, const Window& window) {
  Ring& ring = session.ring();
  os::LockFile& locks = ring.commit_file().locks();
  const format::Manifest manifest = read_manifest(session.home().folder);
  StoreState state{.ids = window.ids(),
                   .flushed_ids_stop = ring.flushed_head(),
                   .generation = ring.generation(),
                   .has_writers = locks.is_held_by_others(kWritersByte),
                   .is_clean = !ring.is_dirty(),
                   .format_version = manifest.version(),
                   .features = manifest.features.names()};
  state.consumers = describe_consumers(session);
  state.is_finished = manifest.is_finished;
  state.rate_limit = manifest.rate_limit;
  state.last_flush += std::chrono::microseconds(ring.commit_file().read().time_us);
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

Description describe(const Path& path) {
  const Path resolved = os::resolve(path);
  if (!is_store(resolved)) return read_foreign(resolved, {.with_data = false}).description;
  return describe_session(*attach(resolved, {}));
}

Description describe_session(Session& session) {
  const Window window = session.window();
  Table* table = session.table();
  return {.kind = "store",
          .root = table == nullptr
                      ? Node{.shape = {0}}
                      : format::schema_tree(*table->with_late_keys()->schema, window.size()),
          .rows = window.size(),
          .capacity = session.ring().capacity(),
          .store = state_of(session, window),
          .warnings = session.home().options.warnings->take()};
}

}  // namespace tdstore::core
