#include "store/rows/gate.h"

#include "format/text.h"
#include "store/episodes/trail.h"

namespace tdstore::core {

bool AppendGate::finds_no_obstacle(int64_t count) {
  count_ = count;
  names_ = session_.consumers().names();
  if (names_->manifest->is_finished) {
    fail<FinishedError>(
        "{} has been finished, so nothing was written; resume() lets it take rows again",
        session_.home().name());
  }
  const Window window = session_.window();
  const int64_t new_tail = window.head + count - window.capacity;
  waits_for_ = nullptr;
  for (const std::shared_ptr<Ledger>& ledger : names_->ledgers) {
    if (new_tail <= window.tail || ledger->name().may_skip ||
        new_tail <= ledger->header().position.get())
      continue;
    const Ledger::Rows rows(*ledger, window);
    rows.advance();  // past hidden rows, even if the name has no member
    if (new_tail <= rows.position()) continue;
    waits_for_ = ledger.get();
    break;
  }
  return waits_for_ == nullptr && !session_.rate().obstacle_to_append();
}

// Whether a member waits for good, nothing has happened since it looked, and no member is at work.
bool AppendGate::is_starved(Ledger& ledger) const {
  const Ledger::Header& header = ledger.header();
  if (header.starved_at.get() != session_.ring().signal_count(Signal::rows) + 1 ||
      !ledger.is_alive(static_cast<Ledger::Member>(header.starved_member.get())))
    return false;
  const Ledger::Rows rows(ledger, session_.window());
  for (int64_t id = rows.maybe_held().start; id < rows.maybe_held().stop; ++id) {
    if (rows.hold(id).member != 0) return false;
  }
  return true;
}

// The name that this append waits for may itself wait for the append, or for a fill from another
// name that does. This returns the name that needs the append.
Ledger* AppendGate::find_name_that_cannot_go_on() const {
  if (waits_for_ == nullptr || !is_starved(*waits_for_)) return nullptr;
  const Window window = session_.window();
  const int64_t lacking = waits_for_->header().lacking_row.get() - 1;
  if (lacking < window.tail) return waits_for_;
  Ledger* found = nullptr;
  for (const std::shared_ptr<Ledger>& ledger : names_->ledgers) {
    if (ledger->name().may_skip || Ledger::Rows(*ledger, window).is_done(lacking)) continue;
    if (!is_starved(*ledger)) return nullptr;
    if (ledger->header().lacking_row.get() == 0) found = ledger.get();
  }
  return found;
}

// A row that came late may be left with too few others to make a batch, while the rows that are
// done fill the ring. A short batch mends that. Nothing mends a ring that is too small.
void AppendGate::hurry(Ledger& starved) const {
  Ring& ring = session_.ring();
  const Ledger::Rows rows(*waits_for_, session_.window());
  int64_t needed = count_;
  for (int64_t id = rows.position(); id < rows.window().head; ++id)
    needed += rows.is_done(id) ? 0 : 1;
  Word& hurried_at = starved.header().hurried_at;
  if (needed > ring.slots() || hurried_at.get() == ring.signal_count(Signal::rows) + 1) {
    fail<FullError>(
        "an append of {} rows and a batch of the consumer {} can never both fit in {}, whose "
        "capacity is {}; make the capacity at least the largest append plus one batch of each name",
        count_, quote(starved.name().name), session_.home().name(), ring.slots());
  }
  ring.signal(Signal::rows);
  hurried_at.set(ring.signal_count(Signal::rows) + 1);
}

std::string AppendGate::describe_obstacle() const {
  if (waits_for_ == nullptr) return session_.rate().obstacle_to_append().value();
  return fmt::format(
      "its consumer {} has not acknowledged row {}, which the append would evict; run a member of "
      "that name, or call drop_consumer()",
      quote(waits_for_->name().name), Ledger::Rows(*waits_for_, session_.window()).position());
}

void AppendGate::wait(Held writers) {
  // A member looks for dead writers and overdue leases in each slice of its own wait.
  constexpr Seconds kTimeToLook{0.2};
  Ring& ring = session_.ring();
  const Home& home = session_.home();
  if (!deadline_)
    deadline_ = std::make_unique<os::Deadline>(timeout_ ? timeout_ : home.options.write_timeout);
  if (deadline_->passed())
    fail<FullError>("{} is full, because {}", home.name(), describe_obstacle());
  if (ring.is_locked_by_this_thread()) {
    fail<FullError>("an append inside lock() cannot wait for room, and {} is full, because {}",
                    home.name(), describe_obstacle());
  }
  if (waits_for_ != nullptr) session_.rate().note_writer_waiting(true);
  if (Ledger* starved =
          deadline_->elapsed() < kTimeToLook ? nullptr : find_name_that_cannot_go_on())
    hurry(*starved);
  const int64_t signals = ring.signal_count(Signal::room);
  writers.reset();
  home.check_not_leaving();
  ring.sleep(Signal::room, signals, deadline_->next_slice());
}

void AppendGate::reserve_ledgers(const NewRows& added) const {
  for (const std::shared_ptr<Ledger>& ledger : names_->ledgers)
    ledger->reserve(added.window.extent());
}

// The evicted rows' stamps and links are still in their slots.
void AppendGate::count_skipped(const NewRows& added) const {
  for (const std::shared_ptr<Ledger>& ledger : names_->ledgers) {
    if (!ledger->name().may_skip || added.evicted.size() == 0) continue;
    const Window before{added.window.capacity, added.window.base, added.evicted.start,
                        added.first_id};
    const Ledger::Rows rows(*ledger, before);
    const Reading reading(session_.ring(), before);
    const Trail trail(session_.episodes(), reading);
    Ledger::Header& header = ledger->header();
    for (int64_t id = rows.position(); id < added.evicted.stop; ++id) {
      if (rows.is_done(id) || rows.hold(id).member != 0) continue;
      header.skipped_rows.set(header.skipped_rows.get() + 1);
      if (trail.is_marked_last(id)) header.skipped_episodes.set(header.skipped_episodes.get() + 1);
    }
  }
}

bool can_append(Session& session, int64_t count) {
  if (!session.home().options.writable || count > session.ring().slots()) return false;
  if (!session.consumers().is_declared() && !session.rate().is_declared()) return true;
  const Held writers = session.ring().begin_write();
  return !session.ring().manifest()->is_finished && AppendGate(session, {}).admits(count);
}

}  // namespace tdstore::core
