#include "store/episodes/linking.h"

namespace tdstore::core {
namespace {

void set_successor(const WholeTable& table, const Window& window, int64_t id, int64_t successor) {
  auto* successors = reinterpret_cast<int64_t*>(table.successors->data(window.extent()));
  const std::atomic_ref cell(successors[window.slot(id)]);
  if (cell.load(std::memory_order_relaxed) != successor)
    cell.store(successor, std::memory_order_relaxed);
}

void lock_writer_number(Session& session, uint32_t number) {
  if (!session.commit_file->try_lock(kFirstWriterNumberByte + static_cast<int>(number),
                                     os::LockFile::Kind::shared))
    fail_elsewhere(session, "by a program that locks it whole");
  session.writer_number = number;
}

}  // namespace

void claim_writer_number(Session& session) {
  const auto number = session.live().writers_seen++ % format::kWriterNumbers;
  lock_writer_number(session, number);
  session.streams.writer = number;
}

void adopt_streams(Session& session, Streams streams) {
  if (!streams.writer || session.table() == nullptr) return;
  lock_writer_number(session, *streams.writer);
  session.streams = std::move(streams);
}

void write_successors(const WholeTable& table, const Window& window, int64_t first_id,
                      std::span<const Link> links) {
  int64_t id = first_id;
  for (const Link& link : links) {
    if (link.previous >= window.tail && link.previous < id - 1)
      set_successor(table, window, link.previous, id);
    ++id;
  }
}

void end_stream(Session& session, int64_t stream) {
  const Window window = session.window();
  for (const int64_t id : session.streams.end(stream)) {
    if (id >= window.tail)
      set_successor(session.table()->whole(), window, id, format::end_mark(id));
  }
  session.live().ends_marked.set(session.live().ends_marked.get() + 1);
}

}  // namespace tdstore::core
