#include "store/ring/row_marks.h"

#include <algorithm>
#include <boost/container/small_vector.hpp>

#include "store/episodes/linking.h"
#include "store/episodes/trail.h"
#include "store/ring/priorities.h"

namespace tdstore::core {

namespace {

void write_priorities(const WholeTable& table, int64_t slot, IdRange ids,
                      std::span<const float> given, float otherwise) {
  const float same = given.empty() ? otherwise : given[0];
  boost::container::small_vector<uint64_t, 1024> cells(ids.size(), boost::container::default_init);
  for (int64_t i = 0; i < ids.size(); ++i)
    cells[i] = format::priority_cell(ids.start + i, given.size() > 1 ? given[i] : same);
  table.priorities->write_round(slot, reinterpret_cast<const std::byte*>(cells.data()), ids.size());
}

}  // namespace

void write_marks(Session& session, const WholeTable& table, const Window& window, int64_t first_id,
                 std::span<const std::byte* const> columns, const Marks& marks) {
  LiveState& live = session.live();
  const int64_t count = window.head - first_id;
  const int64_t slot = window.slot(first_id);
  write_priorities(table, slot, {first_id, window.head}, marks.priorities, largest_priority(live));

  boost::container::small_vector<Link, 1024> made(marks.links == nullptr ? count : 0,
                                                  boost::container::default_init);
  const std::span<const Link> links(marks.links != nullptr ? marks.links : made.data(), count);
  const EpisodeRule& rule = session.episode_rule();
  try {
    session.streams.link(rule, columns, marks.placement, first_id, {made.data(), made.size()});
    table.links->write_round(slot, reinterpret_cast<const std::byte*>(links.data()), count);
    write_successors(table, window, first_id, links);
  } catch (...) {
    session.streams.unlink();
    throw;
  }
  session.streams.forget_evicted(window.tail);
  if (!marks.priorities.empty()) raise_largest_priority(live, std::ranges::max(marks.priorities));
}

void repair_marks(Session& session, const Window& window) {
  if (session.table() == nullptr) return;
  const WholeTable& table = session.table()->whole();
  // The ids of dropped rows will be given out again.
  const int64_t slots = table.successors->slots_on_disk();
  for (int64_t& successor :
       std::span(reinterpret_cast<int64_t*>(table.successors->data(slots)), slots)) {
    if (successor <= format::end_mark(window.head)) successor = 0;
  }
  if (window.size() == 0) return;
  const Trail trail(session, window);
  const PriorityReader priorities(session, window);
  for (int64_t id = window.tail; id < window.head; ++id) {
    const Link link = trail.link(id);
    write_successors(table, window, id, {&link, 1});
    if (priorities.stored(id)) continue;
    const uint64_t cell = format::priority_cell(id, priorities.at(id));
    table.priorities->write(window.slot(id), reinterpret_cast<const std::byte*>(&cell), 1);
  }
}

}  // namespace tdstore::core
