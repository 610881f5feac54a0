#include "store/episodes/foreign_links.h"

namespace tdstore::core {

ForeignLinks link_foreign_rows(Ring& ring, const EpisodeRule& rule) {
  constexpr int64_t kChunkRows = 1 << 16;
  os::before_long_work();
  const WholeTable& table = ring.table_or_fail().whole();
  const Window window = ring.window();
  ForeignLinks found{std::vector<Link>(window.extent()), std::vector<int64_t>(window.extent())};
  Streams streams;
  if (window.tail > 0) streams.assume_earlier_rows();
  std::vector<const std::byte*> columns(table.leaves.size());
  for (int64_t first = window.tail; first < window.head;) {
    os::check_interrupt();
    const int64_t slot = window.slot(first);
    const std::span links(found.links.data() + slot,
                          std::min(window.run_from(first, window.head), kChunkRows));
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

}  // namespace tdstore::core
