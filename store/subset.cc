// core::Subset: a rule, and the members that it has found in its store's present session.

#include "tdstore/core/subset.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

#include "store/arguments.h"
#include "store/handle.h"
#include "store/per_process.h"
#include "store/rows/driver.h"
#include "store/rows/positions.h"
#include "store/samplers/policies.h"
#include "store/stats/statistics.h"
#include "store/subsets/members.h"

namespace tdstore::core {
namespace {

// A writer that laps a full ring can evict its oldest rows during every try to copy them. So after
// each lost try, this leaves out twice as many rows as were evicted during it, but never more than
// half of them.
class HeadStart {
 public:
  // The first id to copy in this try.
  int64_t first_id(const Window& window) {
    if (last_tail_) rows_ = std::max(rows_, 2 * (window.tail - *last_tail_));
    last_tail_ = window.tail;
    return window.tail + std::min(rows_, window.size() / 2);
  }

 private:
  std::optional<int64_t> last_tail_;
  int64_t rows_ = 0;
};

void check_fractions(std::span<const double> fractions) {
  if (fractions.empty() || fractions.size() > format::kMaxSplitSides) {
    fail<ArgumentError>("a split takes from 1 to {} fractions, such as [0.9, 0.1], but got {}",
                        format::kMaxSplitSides, fractions.size());
  }
  for (const double fraction : fractions) {
    if (!(fraction >= 0 && fraction <= 1)) {
      fail<ArgumentError>(
          "the fractions of a split must be from 0 to 1, but one is {}; for exact counts, pass "
          "episodes= to subset()",
          fraction);
    }
  }
  if (const double sum = std::accumulate(fractions.begin(), fractions.end(), 0.0);
      std::abs(sum - 1) > 1e-6)
    fail<ArgumentError>("the fractions of a split must add up to 1, but add up to {:g}", sum);
}

}  // namespace

class Subset::Impl {
 public:
  Impl(Store own_store, SubsetRule given_rule)
      : store(std::move(own_store)), rule(std::move(given_rule)) {
    with_members([](Session& /*session*/, Members& /*members*/) {});  // which checks the rule
  }
  template <class Work>
  auto with_members(const Work& work) -> std::invoke_result_t<Work, Session&, Members&> {
    return with_members(*Handle::Use(*store.handle_), work);
  }
  template <class Work>
  auto with_members(Session& session, const Work& work, const std::vector<int32_t>& needs = {})
      -> std::invoke_result_t<Work, Session&, Members&> {
    Local& mine = local_.get();
    const std::lock_guard lock(mine.turn);
    if (std::exchange(mine.session_serial, session.serial()) != session.serial())
      mine.members.clear();
    return work(session, mine.members.try_emplace(needs, session, rule, needs).first->second);
  }

  // Returns what `look(session, reading, ids)` makes of the subset's present ids.
  template <class Look>
  auto look_at_ids(const Look& look, const std::vector<int32_t>& needs = {}) {
    const auto follow = [&](Session& session, Members& members) {
      return retry(session, [&](const Reading& reading, const Retries& /*retries*/) {
        return members.follow(reading) ? std::optional(look(session, reading, members.ids()))
                                       : std::nullopt;
      });
    };
    return with_members(*Handle::Use(*store.handle_), follow, needs);
  }

  Batch get_passing(Session& session, const Selection& keys, std::span<const int64_t> ids) const {
    const StoredConditions where(session, all_of_where(rule));
    HeadStart head_start;
    const auto plan = [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
      const Window& window = reading.window();
      std::vector<int64_t> kept(std::ranges::lower_bound(ids, head_start.first_id(window)),
                                std::ranges::lower_bound(ids, window.head));
      const Hiding::Reader stamps(session.hiding(), window);
      const LateKeys::Needs fills(session.late_keys(), keys.late_tables, window);
      std::erase_if(kept, [&](int64_t id) { return stamps.is_hidden(id) || !fills.are_met(id); });
      if (!where.keep_passing(reading, kept)) return std::nullopt;
      return Plan(keys, std::move(kept));
    };
    return read_rows(session, std::cref(plan));
  }

  const Store store;
  const SubsetRule rule;

 private:
  struct Local {
    os::Turn turn;
    uint64_t session_serial = 0;
    std::map<std::vector<int32_t>, Members> members;  // by the late tables that they need
  };

  PerProcess<Local> local_;
};

Subset::Subset(const Store& store, SubsetRule rule)
    : impl_(std::make_shared<Impl>(Store(store.handle_), std::move(rule))) {}

const Store& Subset::store() const { return impl_->store; }
Store Subset::share_store() const { return Store(store().handle_); }
const SubsetRule& Subset::rule() const { return impl_->rule; }

Subset Subset::subset(const SubsetOptions& options) const {
  SubsetRule longer = rule();
  longer.push_back(options);
  return Subset(store(), std::move(longer));
}

std::vector<Subset> Subset::split(std::span<const double> fractions, uint64_t seed) const {
  check_fractions(fractions);
  std::vector<Subset> sides;
  const double total = std::accumulate(fractions.begin(), fractions.end(), 0.0);
  double sum = 0;
  for (const double fraction : fractions) {
    const double start = sum / total;
    sum += fraction;
    sides.push_back(subset({.side = detail::SplitSide{seed, start, sum / total}}));
  }
  if (std::ranges::all_of(sides, [](const Subset& side) { return side.size() == 0; })) return sides;
  for (size_t i = 0; i < sides.size(); ++i) {
    if (fractions[i] == 0 || sides[i].size() > 0) continue;
    store().handle_->options.warnings->add(fmt::format(
        "side {} of the split of {}, with the fraction {:g}, has no episode yet; try another seed, "
        "or choose its episodes with subset(episodes=...)",
        i, quote(store().path().native()), fractions[i]));
  }
  return sides;
}

int64_t Subset::size() const {
  return impl_->look_at_ids([](Session& /*session*/, const Reading& /*reading*/, const IdSet& ids) {
    return ids.size();
  });
}

std::vector<int64_t> Subset::ids() const {
  return impl_->look_at_ids([](Session& /*session*/, const Reading& /*reading*/, const IdSet& ids) {
    return ids.list(ids.range());
  });
}

Batch Subset::get_passing(std::span<const int64_t> ids, const Keys& keys) const {
  const Handle::Use session(*store().handle_);
  return impl_->get_passing(*session, *session->table_or_fail().select(keys), ids);
}

std::vector<Episode> Subset::episodes() const {
  constexpr int64_t kChunkRows = 1 << 16;
  const auto find = [](Session& session, const Reading& reading, const IdSet& ids) {
    session.episodes().require();
    os::before_long_work();
    std::set<int64_t> found;
    if (ids.size() == 0) return found;
    const Trail trail(session.episodes(), reading);
    int64_t last = kNoRow;
    for (int64_t first = ids.range().start; first < ids.range().stop; first += kChunkRows) {
      for (const int64_t id : ids.list({first, first + kChunkRows})) {
        const int64_t episode = trail.link(id).episode;
        if (episode != last && reading.is_whole(id)) found.insert(last = episode);
      }
      os::check_interrupt();
    }
    return found;
  };
  const std::set<int64_t> wanted = impl_->look_at_ids(find);
  std::vector<Episode> episodes;
  for (const Episode& episode : store().iter_episodes()) {
    if (wanted.contains(episode.id)) episodes.push_back(episode);
  }
  return episodes;
}

Batch Subset::sample(int64_t rows, const SampleOptions& options) const {
  check_timeout(options.timeout, "timeout");
  const auto draw = [&](Session& session, Members& members) {
    return Pace::Drawn{sample_uniform(session, rows, options, &members), rows};
  };
  return std::move(*store().handle_->draw_in_turn(
      options.timeout, std::max<int64_t>(rows, 0), [&](const Handle::Use& session) {
        return impl_->with_members(*session, draw, late_tables_of(*session, options.keys));
      }));
}

Batch Subset::take(std::span<const int64_t> positions, const Keys& keys) const {
  return impl_->with_members([&](Session& session, Members& members) {
    const std::shared_ptr<const Selection> selection = session.table_or_fail().select(keys);
    const auto plan = [&](Reading& reading, std::span<const int64_t> some) -> std::optional<Plan> {
      reading.refresh(1);
      if (!members.follow(reading)) return std::nullopt;
      std::vector<int64_t> ids(some.size());
      const Window ranks{.head = members.ids().size()};
      std::ranges::transform(some, ids.begin(), [&](int64_t given) { return id_at(ranks, given); });
      members.ids().select(ids);
      return Plan(*selection, std::move(ids));
    };
    return read_rows(
        session,
        [&](Reading& reading, const Retries& /*retries*/) { return plan(reading, positions); },
        [&](Reading& reading, const Retries& /*retries*/, int64_t index, const Batch& /*batch*/) {
          return plan(reading, positions.subspan(index, 1));
        });
  });
}

Batch Subset::slice(const Slice& positions, const Keys& keys) const {
  return impl_->with_members([&](Session& session, Members& members) {
    const std::shared_ptr<const Selection> selection = session.table_or_fail().select(keys);
    HeadStart head_start;
    return read_rows(
        session, [&](Reading& reading, const Retries& /*retries*/) -> std::optional<Plan> {
          if (!members.follow(reading)) return std::nullopt;
          const int64_t skipped = members.ids().count_below(head_start.first_id(reading.window()));
          const Stride stride = resolve(positions, members.ids().size() - skipped);
          std::vector<int64_t> ids(stride.count);
          for (int64_t i = 0; i < stride.count; ++i)
            ids[i] = skipped + stride.start + i * stride.step;
          members.ids().select(ids);
          return Plan(*selection, std::move(ids));
        });
  });
}

Batch Subset::stats(const StatsOptions& options) const {
  constexpr int64_t kChunkBytes = int64_t{8} << 20;
  constexpr int64_t kMostChunkRows = 1 << 14;
  const Handle::Use session(*store().handle_);
  Table& table = session->table_or_fail();
  const std::shared_ptr<const Selection> keys =
      table.select(keys_with_numbers(*table.select(options.keys)->schema, options.keys));
  os::before_long_work();
  Statistics statistics(keys->schema, options);
  int64_t rows = 0;
  // Ragged rows may be of any size, so chunks start at one row and grow while they stay small.
  int64_t most = 1;
  // The members are frozen, or `newest` would move on during the scan. A whole store needs no bits.
  std::optional<IdSet> members;
  if (!rule().empty() || session->hiding().is_declared() || !keys->late_tables.empty()) {
    members = impl_->look_at_ids(
        [](Session& /*session*/, const Reading& /*reading*/, const IdSet& ids) { return ids; },
        keys->late_tables);
  }
  IdRange left = members ? members->range() : session->window().ids();
  const bool had_rows = (members ? members->size() : left.size()) > 0;
  for (; (left.start = std::max(left.start, session->window().tail)) < left.stop;
       os::check_interrupt()) {
    std::vector<int64_t> ids(members ? 0 : std::min(left.size(), most));
    std::iota(ids.begin(), ids.end(), left.start);
    if (members) ids = members->list(left, most);
    if (ids.empty()) break;
    left.start = ids.back() + 1;
    const Batch batch = impl_->get_passing(*session, *keys, ids);
    const int64_t bytes = statistics.add(batch);
    rows += batch.rows;
    most = std::clamp<int64_t>(std::max<int64_t>(batch.rows, 1) * kChunkBytes / (bytes + 1), 1,
                               std::min(2 * most, kMostChunkRows));
  }
  if (rows == 0 && had_rows) {
    fail<BusyError>("writers replaced the rows of {} before they were read; try a snapshot()",
                    session->home().name());
  }
  if (rows == 0) {
    fail<EmptyError>(
        "{}{} {}, so it has no statistics", rule().empty() ? "" : "this subset of ",
        session->home().name(),
        !keys->late_tables.empty() ? "has no visible row in which those late keys are filled"
        : rule().empty() && session->window().size() > 0 && session->hiding().is_declared()
            ? "hides every row"
            : "is empty");
  }
  return statistics.result();
}

}  // namespace tdstore::core
