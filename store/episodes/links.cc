// Writing, repairing and checking the links and the successors.

#include "store/episodes/episodes.h"
#include "store/episodes/renumbering.h"

namespace tdstore::core {
namespace {

void set_successor(const WholeTable& table, const Window& window, int64_t id, int64_t successor) {
  auto* successors = reinterpret_cast<int64_t*>(table.successors->data(window.extent()));
  const std::atomic_ref cell(successors[window.slot(id)]);
  if (cell.load(std::memory_order_relaxed) != successor)
    cell.store(successor, std::memory_order_relaxed);
}

// A row needs a successor only if its episode goes on in some row other than the next one.
bool needs_successor(const Window& window, int64_t id, const Link& link) {
  return link.previous >= window.tail && link.previous < id - 1;
}

void write_successors(const WholeTable& table, const Window& window, int64_t first_id,
                      std::span<const Link> links) {
  for (int64_t id = first_id; const Link& link : links) {
    if (needs_successor(window, id, link)) set_successor(table, window, link.previous, id);
    ++id;
  }
}

}  // namespace

uint32_t Episodes::new_writer_number() {
  Word& writers_seen = shared().writers_seen;
  const int64_t number = writers_seen.get() % format::kWriterNumbers;
  writers_seen.set(number + 1);
  return static_cast<uint32_t>(number);
}

// The kernel lock tells other handles that this writer's open episodes may still go on.
void Episodes::lock_writer_number(os::LockFile& locks, uint32_t number) const {
  if (!locks.try_lock(kFirstWriterNumberByte + static_cast<int>(number),
                      os::LockFile::Kind::shared))
    ring_.home().fail_elsewhere("by a program that locks it whole");
}

void Episodes::take_writer_number(uint32_t number) {
  lock_writer_number(ring_.commit_file().locks(), number);
  writer_number_ = number;
  streams_.set_writer(number);
}

bool Episodes::is_writer_gone(uint32_t writer) const {
  return ring_.home().is_foreign() ||
         (writer_number_ != writer && !ring_.commit_file().locks().is_held_by_others(
                                          kFirstWriterNumberByte + static_cast<int>(writer)));
}

void Episodes::continue_streams(Streams streams) {
  if (!streams.writer() || ring_.table() == nullptr) return;
  take_writer_number(*streams.writer());
  streams_ = std::move(streams);
}

void Episodes::Append::reserve(NewRows& /*added*/) {
  episodes_.forget_ended_streams();
  if (!episodes_.streams_.writer() && links_ == nullptr && renumbering_ == nullptr)
    episodes_.take_writer_number(episodes_.new_writer_number());
  if (placement_.kind == Placement::Kind::episode) episodes_.shared().is_explicit.set(1);
}

void Episodes::Append::write(const NewRows& added) {
  added.write_items<Link>(*added.table.links, [&](std::span<Link> links) {
    if (renumbering_ != nullptr) {
      renumbering_->link(added.columns(), added.first_id, links);
    } else if (links_ != nullptr) {
      std::copy_n(links_, links.size(), links.begin());
    } else {
      const EpisodeRule& rule = episodes_.rule();
      has_linked_ = true;
      episodes_.streams_.link(rule, added.columns(), placement_, added.first_id, links);
    }
    write_successors(added.table, added.window, added.first_id, links);
  });
}

void Episodes::end(int64_t stream) {
  const Held writers = ring_.begin_write();
  shared().is_explicit.set(1);
  const Window window = ring_.window();
  for (const int64_t id : streams_.end(stream)) {
    if (id >= window.tail) set_successor(ring_.table()->whole(), window, id, format::end_mark(id));
  }
  shared().ends_marked.set(shared().ends_marked.get() + 1);
  if (ring_.has(format::Feature::consumers)) ring_.signal(Signal::rows);
}

// The word comes first, so that no handle continues an episode that has its mark.
void Episodes::end_all() {
  if (!exist()) return;
  const Window window = ring_.window();
  shared().all_ended_below.set(window.head);
  IdRange left{0, window.head};
  for (std::vector<Episode> page; !(page = take_page(left, false)).empty();) {
    for (const Episode& episode : page) {
      if (episode.ended) continue;
      set_successor(ring_.table()->whole(), window, episode.last_id,
                    format::end_mark(episode.last_id));
      shared().ends_marked.set(shared().ends_marked.get() + 1);
    }
  }
}

// Successors change in place, so a power loss or a copy can leave them out of step with the links.
void Episodes::repair(const Window& window) {
  if (ring_.table() == nullptr) return;
  const WholeTable& table = ring_.table()->whole();
  // The ids of dropped rows will be given out again, and must not find an old end mark.
  const int64_t slots = table.successors->slots_on_disk();
  for (int64_t& successor :
       std::span(reinterpret_cast<int64_t*>(table.successors->data(slots)), slots)) {
    if (successor <= format::end_mark(window.head)) successor = 0;
  }
  if (window.size() == 0) return;
  const Reading reading(ring_, window);
  const Trail trail(*this, reading);
  for (int64_t id = window.tail; id < window.head; ++id) {
    const Link link = trail.link(id);
    write_successors(table, window, id, {&link, 1});
  }
}

std::vector<int64_t> Episodes::check(const Reading& reading, IdRange ids, std::span<Link> links,
                                     const std::function<bool(int64_t id)>& is_lost) {
  const Window& window = reading.window();
  const WholeTable& table = ring_.table_or_fail().whole();
  std::optional<Trail> trail;
  if (table.links->readable_slots(window.extent()) == window.extent() &&
      table.successors->readable_slots(window.extent()) == window.extent())
    trail.emplace(*this, reading);
  std::vector<int64_t> damaged;
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    Link& link = links[id - ids.start];
    if (is_lost(id)) {
      link = {id, kNoRow, 0, 0, 1, 1};  // a salvage keeps the row, as an episode by itself
    } else if (trail) {
      if (trail->successor(id) == format::end_mark(id)) link.is_last = 1;
      if (needs_successor(window, id, link) && trail->successor(link.previous) != id &&
          reading.is_whole(link.previous))
        damaged.push_back(id);
    }
  }
  return damaged;
}

}  // namespace tdstore::core
