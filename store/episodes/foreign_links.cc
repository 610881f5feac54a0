#include "store/episodes/foreign_links.h"

namespace tdstore::core {
namespace {

ForeignLinks scan_foreign(Session& session) {
  constexpr int64_t kPieceRows = 1 << 16;
  os::before_long_work();
  const WholeTable& table = session.table_or_fail().whole();
  const EpisodeRule& rule = session.episode_rule();
  const Window window = session.window();
  ForeignLinks found{std::vector<Link>(window.extent()), std::vector<int64_t>(window.extent())};
  Streams streams;
  if (window.tail > 0) streams.ends_unmatched = 0;
  std::vector<const std::byte*> columns(table.leaves.size());
  for (int64_t first = window.tail; first < window.head;) {
    os::check_interrupt();
    const int64_t slot = window.slot(first);
    const std::span links(found.links.data() + slot,
                          std::min(window.run_from(first, window.head), kPieceRows));
    for (size_t leaf = 0; leaf < columns.size(); ++leaf) {
      Column& column = *table.leaves[leaf].column;
      columns[leaf] = column.data(0) + slot * column.row_bytes();
    }
    streams.link(rule, columns, {}, first, links);
    for (const Link& link : links) {
      if (link.previous != kNoRow) found.successors[window.slot(link.previous)] = first;
      ++first;
    }
  }
  return found;
}

}  // namespace

const ForeignLinks& foreign_links(Session& session) {
  if (const ForeignLinks* known = session.foreign.links.load(std::memory_order_acquire))
    return *known;
  const std::lock_guard turn(session.foreign.turn);
  if (!session.foreign.owned_links) {
    session.foreign.owned_links = std::make_shared<ForeignLinks>(scan_foreign(session));
    session.foreign.links = session.foreign.owned_links.get();
  }
  return *session.foreign.owned_links;
}

}  // namespace tdstore::core
