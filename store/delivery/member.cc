#include "store/delivery/member.h"

#include "format/text.h"
#include "store/os/faults.h"
#include "store/os/waiting.h"
#include "store/rows/driver.h"

namespace tdstore::core {

Member::Member(Session& session, const std::string& name, int64_t batch_size,
               ConsumerOptions options)
    : session_(session),
      batch_size_(batch_size),
      options_(std::move(options)),
      ready_(options_.whole_episodes) {
  prepare();
  if (options_.whole_episodes && session.window().size() > 0) session.episodes().require();
  session.consumers().add(name, options_.may_skip);
  const Held writers = session.ring().begin_write();
  ledger_ = session.consumers().names()->find(name);
  if (!ledger_)
    fail<MissingKeyError>("the consumer {} of {} has been dropped", quote(name),
                          session.home().name());
  number_ = ledger_->join();
}

// A store without a schema has no rows either, so nothing needs this until it has one.
void Member::prepare() {
  if (layout_ || session_.table() == nullptr) return;
  Table& table = session_.table_or_fail();
  Keys keys = options_.keys.value_or(Keys{Key()});
  if (!options_.keys) keys.insert(keys.end(), options_.needs.begin(), options_.needs.end());
  if (!options_.needs.empty()) table.select(options_.needs);  // throws for a key that is missing
  Keys needed = keys;
  needed.insert(needed.end(), options_.needs.begin(), options_.needs.end());
  needs_ = table.late_tables_of(needed);
  layout_.emplace(table, keys, options_.index_key, options_.deliveries_key);
}

Held Member::lock() {
  Held writers = session_.ring().begin_write();
  if (session_.consumers().names()->find(ledger_->name().name) != ledger_) {
    fail<MissingKeyError>(
        "the consumer {} of {} has been dropped; make a new Consumer to start again",
        quote(ledger_->name().name), session_.home().name());
  }
  ledger_->reserve(session_.window().extent());
  return writers;
}

std::vector<int64_t> Member::still_held(const Ledger::Rows& rows, std::vector<int64_t> ids) const {
  std::erase_if(
      ids, [&](int64_t id) { return id < rows.window().tail || rows.hold(id).member != number_; });
  return ids;
}

std::vector<int64_t> Member::give_up(const Ledger::Rows& rows, Ids ids) {
  for (const int64_t id : ids.value_or(std::span<int64_t>())) check_id_given_out(rows.window(), id);
  return still_held(rows, holdings_.give_up(ids));
}

// Acknowledging:
//  1. Under the write mutex, leave out the rows that this member no longer holds.
//  2. Set each row's flag, oldest first. After a death here, the others are delivered again.
//  3. Move the position past the rows that are done, and wake the writers.
int64_t Member::acknowledge_held(const Ledger::Rows& rows, Ids ids) {
  const std::vector<int64_t> mine = give_up(rows, ids);
  if (mine.empty()) return 0;
  session_.consumers().count_change();
  for (const int64_t id : mine) {
    os::step("ack: before a stamp");
    rows.acknowledge(id);
  }
  os::step("ack: before the position");
  const bool has_moved = rows.advance();
  session_.consumers().count_change();
  if (has_moved) {
    session_.rate().note_writer_waiting(false);  // one that still must will say so again
    session_.ring().signal(Signal::room);
  }
  // Other members may be waiting only to see whether these rows come back.
  if (session_.ring().manifest()->is_finished) session_.ring().signal(Signal::rows);
  return std::ssize(mine);
}

int64_t Member::acknowledge(Ids ids) {
  if (holdings_.empty() && !ids) return 0;
  const Held writers = lock();
  return acknowledge_held(Ledger::Rows(*ledger_, session_.window()), ids);
}

// The row log tells every member to look at these rows again.
void Member::release_rows(const Ledger::Rows& rows, std::span<const int64_t> ids,
                          bool were_delivered) {
  if (ids.empty()) return;
  const auto release_some = [&](size_t first, size_t stop) {
    for (const int64_t id : ids.subspan(first, stop - first)) {
      os::step("release: before a row");
      rows.release(id, were_delivered);
    }
  };
  session_.ring().log_stamps(ids, rows.window(), std::cref(release_some));
  session_.consumers().count_change();
}

int64_t Member::release(Ids ids) {
  if (holdings_.empty() && !ids) return 0;
  const Held writers = lock();
  const Ledger::Rows rows(*ledger_, session_.window());
  const std::vector<int64_t> mine = give_up(rows, ids);
  release_rows(rows, mine, true);
  return std::ssize(mine);
}

// The caller is making progress, so the leases of the rows that waited for it start again.
void Member::hand_over(std::span<const int64_t> ids) {
  if (options_.lease) {
    const Held writers = lock();
    const Ledger::Rows rows(*ledger_, session_.window());
    const int64_t due = due_ns();
    for (const int64_t id : still_held(rows, holdings_.not_handed_over())) rows.renew(id, due);
  }
  holdings_.hand_over(ids);
}

// If this fails, the member's next look finds that it has forgotten the rows.
void Member::put_back(std::span<const int64_t> ids) {
  holdings_.forget(ids);
  next_look_ns_ = 0;
  const Held writers = lock();
  const Ledger::Rows rows(*ledger_, session_.window());
  release_rows(rows, still_held(rows, {ids.begin(), ids.end()}), false);
}

// If the release fails, the other members find the rows of one that is gone.
void Member::leave() {
  const auto unlock = [](Member* member) { member->ledger_->leave(member->number_); };
  const std::unique_ptr<Member, decltype(unlock)> leaving(this, unlock);
  if (session_.consumers().names()->find(ledger_->name().name) != ledger_) return;
  if (const std::vector<int64_t> ahead = holdings_.not_handed_over(); !ahead.empty())
    put_back(ahead);
  release({});
}

// No futex reports that a kernel lock is gone, so each member looks now and then. Returns whether
// living members other than this one still hold rows that the name waits for.
bool Member::release_abandoned(const Ledger::Rows& rows, int64_t now_ns, bool is_ahead) {
  std::map<Ledger::Member, bool> is_alive;
  std::vector<int64_t> abandoned;
  bool do_others_hold = false;
  const IdRange ids = rows.maybe_held();
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    const Ledger::Hold hold = rows.hold(id);
    if (hold.member == 0) continue;
    const auto [known, is_new] = is_alive.try_emplace(hold.member);
    if (is_new) known->second = ledger_->is_alive(hold.member);
    const bool is_own = hold.member == number_;
    // A take that runs ahead would only queue the caller's own rows behind it again.
    const bool is_overdue = hold.due_ns != 0 && hold.due_ns <= now_ns && !(is_own && is_ahead);
    const bool is_forgotten = is_own && !holdings_.contains(id);
    if (!known->second || is_overdue || is_forgotten) {
      abandoned.push_back(id);
    } else if (!is_own && !rows.is_hidden(id)) {
      do_others_hold = true;
    }
  }
  release_rows(rows, abandoned, true);
  return do_others_hold;
}

int64_t Member::due_ns() const {
  constexpr double kLongestLeaseNs = 1e18;
  if (!options_.lease) return 0;
  return os::monotonic_ns() +
         static_cast<int64_t>(std::min(options_.lease->count() * 1e9, kLongestLeaseNs));
}

void Member::hold(const Ledger::Rows& rows, Chosen& chosen) {
  const int64_t due = due_ns();
  chosen.deliveries.reserve(chosen.ids.size());
  for (const int64_t id : chosen.ids) chosen.deliveries.push_back(rows.take(id, number_, due));
  session_.consumers().count_change();
  holdings_.add(chosen.ids);
}

// Members that acknowledge only after their loops would wait for each other at the end. So the
// first stays to see whether any rows come back, and the others go.
bool Member::may_leave_the_end_to_another() const {
  if (options_.auto_ack || holdings_.empty()) return false;
  Word& last_member = ledger_->header().last_member;
  const auto other = static_cast<Ledger::Member>(last_member.get());
  if (other != 0 && other != number_ && ledger_->is_alive(other)) return true;
  last_member.set(number_);
  return false;
}

// Taking, under the write mutex:
//  1. Acknowledge the last batch. Once in each slice of time, and always before giving up, release
//     the rows of members that are dead or overdue.
//  2. Bring the ready units up to date, and pick the oldest that nobody holds.
//  3. If there are enough, or no more can come, or a writer is stuck behind them, write each row's
//  hold. Otherwise say in the header
//     what is lacking, and note the signal's count.
// The caller then lets go of the mutex, and either copies the rows or sleeps.
Member::Attempt Member::choose(const Request& request, Chosen& chosen) {
  constexpr int64_t kLookIntervalNs = 50'000'000;
  const Held writers = lock();
  const Window window = session_.window();
  const Ledger::Rows rows(*ledger_, window);
  Ledger::Header& header = ledger_->header();
  if (header.starved_member.get() == number_) header.starved_at.set(0);
  if (request.acks_earlier) acknowledge_held(rows, {});
  prepare();

  const bool is_finished = session_.ring().manifest()->is_finished;
  const int64_t now_ns = os::monotonic_ns();
  const bool looks = now_ns >= next_look_ns_;
  if (looks) {
    do_others_hold_rows_ = release_abandoned(rows, now_ns, request.is_ahead);
    // Behind a row that stays held, each look gets longer.
    next_look_ns_ = now_ns + std::max(kLookIntervalNs, 20 * (os::monotonic_ns() - now_ns));
  }
  if (rows.advance()) session_.ring().signal(Signal::room);

  const Reading reading(session_.ring());
  const LateKeys::Needs needs(session_.late_keys(), needs_, window);
  const Scene scene{session_, reading, *ledger_, rows, needs};
  const int64_t first = window.tail + std::min(head_start_.load(), window.size() / 2);
  ready_.follow(scene, batch_size_, first);
  const auto take = [&](int64_t least) {
    chosen.ids.clear();
    if (ready_.most_ready(first) < least ||
        ready_.pick(scene, batch_size_, first, chosen.ids) < least)
      chosen.ids.clear();
    if (!chosen.ids.empty()) hold(rows, chosen);
    return !chosen.ids.empty();
  };
  if (take(batch_size_)) return {};
  if (head_start_.exchange(0) > 0) return {};
  if (!ready_.has_seen_every_row(scene)) return {};
  if (!looks && (is_finished || request.is_last_try)) {
    next_look_ns_ = 0;
    return {};
  }

  if (looks) ready_.skip_cut_episodes(scene, is_finished);
  const std::optional<Ready::Lack> lack = ready_.oldest_lack(scene);
  if (rows.advance()) session_.ring().signal(Signal::room);
  const bool is_complete = is_finished && !lack;
  const int64_t signals = session_.ring().signal_count(Signal::rows);
  const bool is_hurried = header.hurried_at.get() == signals + 1;
  if (take(is_complete || is_hurried || request.is_last_try ? 1 : batch_size_)) return {};
  if (is_complete && (!do_others_hold_rows_ || may_leave_the_end_to_another()))
    return {.is_end = true};
  header.lacking_table.set(lack ? lack->table : 0);
  header.lacking_row.set(lack ? lack->id + 1 : 0);
  if (!request.has_timeout) {
    header.starved_member.set(number_);
    header.starved_at.set(signals + 1);
  }
  return {.signals = signals};
}

// Nothing if a writer has evicted one of the rows, which it may do if the name may skip, or if the
// row has been hidden or has gone to another member meanwhile.
std::optional<Batch> Member::copy(const Chosen& chosen, const Allocator& allocator) {
  const int64_t oldest = std::ranges::min(chosen.ids);
  bool is_evicted = false;
  const auto plan = [&](const Reading& reading, const Retries& /*retries*/) {
    is_evicted = oldest < reading.window().tail;
    return Plan(*layout_->selection, is_evicted ? std::vector<int64_t>() : chosen.ids);
  };
  Batch batch = read_rows(session_, std::cref(plan), {}, allocator);
  if (is_evicted) return std::nullopt;
  layout_->put<int64_t>(batch, layout_->index, batch.rows, allocator,
                        [&](int64_t i) { return chosen.ids[i]; });
  layout_->put<int64_t>(batch, layout_->deliveries, batch.rows, allocator,
                        [&](int64_t i) { return chosen.deliveries[i]; });
  return batch;
}

Member::Attempt Member::try_take(const Request& request, const Allocator& allocator) {
  const int64_t tail_before = session_.window().tail;
  Chosen chosen;
  Attempt attempt = choose(request, chosen);
  if (chosen.ids.empty()) return attempt;
  os::step("take: before the copy");
  std::optional<Batch> batch;
  try {
    batch = copy(chosen, allocator);
  } catch (...) {
    // The caller never gets these rows, so no later call may acknowledge them.
    holdings_.forget(chosen.ids);
    next_look_ns_ = 0;
    throw;
  }
  if (batch) {
    head_start_ = head_start_ / 2;
    if (!request.is_ahead) holdings_.hand_over(chosen.ids);
    return {Taken{std::move(*batch), std::move(chosen.ids)}};
  }

  const Held writers = lock();
  const Ledger::Rows rows(*ledger_, session_.window());
  put_back(chosen.ids);
  if (ledger_->name().may_skip) {
    const int64_t tail = rows.window().tail;
    Word& skipped = ledger_->header().skipped_rows;
    skipped.set(skipped.get() +
                std::ranges::count_if(chosen.ids, [&](int64_t id) { return id < tail; }));
    head_start_ =
        std::min(2 * std::max(head_start_.load(), tail - tail_before), rows.window().size());
  }
  return attempt;
}

int64_t Member::skipped() const {
  const Ledger::Header& header = ledger_->header();
  return (options_.whole_episodes ? header.skipped_episodes : header.skipped_rows).get();
}

std::string Member::describe_wait() const {
  const Ledger::Header& header = ledger_->header();
  const int64_t lacking = header.lacking_row.get() - 1;
  if (lacking < 0 && session_.ring().manifest()->is_finished)
    return "other members still hold rows";
  if (lacking < 0)
    return options_.whole_episodes ? "no new episode has ended" : "no new row has come";
  return fmt::format(
      "row {} has no {} yet", lacking,
      session_.late_keys().table(static_cast<int32_t>(header.lacking_table.get())).names());
}

}  // namespace tdstore::core
