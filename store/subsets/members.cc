#include "store/subsets/members.h"

#include <algorithm>
#include <numeric>

namespace tdstore::core {
namespace {

constexpr int64_t kTestedTogether = 4096;
constexpr int64_t kShortChunks = 2;  // one of updated rows and one of new rows
constexpr int64_t kChunksBesideUpdates = 8;

}  // namespace

Members::Members(Session& session, const SubsetRule& rule, std::vector<int32_t> needs)
    : session_(session),
      has_rule_(!rule.empty()),
      needs_(std::move(needs)),
      rule_(rule),
      must_check_episodes_(std::ranges::any_of(rule, names_episodes)) {
  check_rule(rule);
  for (size_t step = rule.size(); step-- > 0 && !newest_;) {
    newest_ = rule[step].newest;
    if (newest_ && step > 0) {
      counted_ = std::make_unique<Members>(
          session, SubsetRule(rule.begin(), rule.begin() + static_cast<int64_t>(step)));
    }
  }
  prepare();
  check_episodes(session.window());
}

void Members::check_episodes(const Window& window) {
  if (!must_check_episodes_ || window.size() == 0) return;
  session_.episodes().require();
  must_check_episodes_ = false;
}

// Returns false if the store has no schema yet.
bool Members::prepare() {
  if (row_test_) return true;
  if (session_.table() == nullptr || (counted_ && !counted_->prepare())) return false;
  std::optional<std::vector<Condition>> last_step;
  for (const SubsetOptions& options : rule_) {
    if (!options.last_step) continue;
    if (!last_step) last_step.emplace();
    last_step->insert(last_step->end(), options.last_step->begin(), options.last_step->end());
  }
  if (last_step) endings_.emplace(session_, *last_step);
  row_test_.emplace(session_, rule_);
  rule_ = SubsetRule();
  return true;
}

void Members::start_afresh() {
  ids_ = passing_ = hidden_ = {};
  ++hiding_changes_;
  if (endings_) endings_->forget_all();
  updated_.clear();
  floor_ = untested_ = untold_ = unread_stamp_ = 0;
  changes_ = {true, {}};
}

void Members::decide(int64_t id) {
  const bool is_in = id >= floor_ && passing_.contains(id) && !hidden_.contains(id) &&
                     (!endings_ || endings_->keeps(id));
  if (!ids_.set(id, is_in) || id >= untold_ || changes_.are_unknown) return;
  changes_.ids.push_back(id);
  // Past this, looking at every row costs the user little more, and the list stays short.
  if (std::ssize(changes_.ids) > kTestedTogether + ids_.range().size() / 8) changes_ = {true, {}};
}

// It covers the rows below the floor too, since a member's window may reach them.
void Members::follow_hiding(const Window& window) {
  constexpr int64_t kLongRows = 1 << 16;
  hidden_.slide_to(window.ids());
  unread_stamp_ = std::max(unread_stamp_, window.tail);
  if (updated_.empty() && unread_stamp_ == window.head) return;
  const Hiding::Reader stamps(session_.hiding(), window);
  const LateKeys::Needs fills(session_.late_keys(), needs_, window);
  const auto read_stamp = [&](int64_t id) {
    if (!hidden_.set(id, stamps.is_hidden(id) || !fills.are_met(id))) return;
    ++hiding_changes_;
    if (id < untested_) decide(id);
  };
  for (const int64_t id : updated_) {
    if (id >= window.tail && id < unread_stamp_) read_stamp(id);
  }
  for (int64_t read = 1; unread_stamp_ < window.head; ++read) {
    read_stamp(unread_stamp_++);
    if (read % kLongRows != 0) continue;
    os::before_long_work();
    os::check_interrupt();
  }
}

int64_t Members::find_floor(const Window& window) const {
  if (!newest_) return 0;
  if (!counted_) return window.head - std::min(*newest_, window.head);
  const IdSet& counted = counted_->ids_;
  if (*newest_ >= counted.size()) return counted_->floor_;
  return *newest_ == 0 ? window.head : counted.at(counted.size() - *newest_);
}

// The floor moves down when an update takes rows out of the subset whose newest rows are counted.
void Members::move_floor(int64_t floor) {
  if (floor == floor_) return;
  const IdRange between{std::min(floor, floor_), std::max(floor, floor_)};
  floor_ = floor;
  for (const int64_t id : passing_.list(between)) decide(id);
}

// This and test_new_rows() test one chunk. They return false if the read must start again.
bool Members::test_updated_rows(const Reading& reading) {
  passes_.resize(std::min<size_t>(kTestedTogether, updated_.size()));
  const std::span ids = std::span(updated_).last(passes_.size());
  if (!row_test_->test(reading, ids, passes_)) return false;
  for (size_t i = 0; i < ids.size(); ++i) {
    if (passing_.set(ids[i], passes_[i] != 0)) decide(ids[i]);
  }
  if (endings_ && !endings_->judge(reading, ids, [this](int64_t id) { decide(id); })) return false;
  updated_.resize(updated_.size() - ids.size());
  return true;
}

bool Members::test_new_rows(const Reading& reading) {
  const IdRange rows{untested_, std::min(untested_ + kTestedTogether, reading.window().head)};
  to_test_.resize(rows.size());
  passes_.resize(rows.size());
  std::iota(to_test_.begin(), to_test_.end(), rows.start);
  if (!row_test_->test(reading, to_test_, passes_)) return false;
  passing_.set(rows.start, passes_);
  if (endings_) {
    endings_->add_rows(reading, rows);
    const auto decide_if_older = [&](int64_t id) {
      if (id < rows.start) decide(id);
    };
    if (!endings_->judge(reading, to_test_, decide_if_older)) return false;
    for (int64_t i = 0; i < rows.size(); ++i) {
      if (!endings_->keeps(rows.start + i)) passes_[i] = 0;
    }
  }
  std::fill_n(passes_.begin(), std::clamp<int64_t>(floor_ - rows.start, 0, rows.size()), 0);
  if (hidden() != nullptr) {
    for (const int64_t id : hidden_.list(rows)) passes_[id - rows.start] = 0;
  }
  ids_.set(rows.start, passes_);
  untested_ = rows.stop;
  return true;
}

// Following the store:
//  1. Note the rows that were updated, hidden or shown between the last reading and this one. If
//     the row log does not reach back that far, or ids may have been given out again, forget every
//     row.
//  2. Drop the rows that have left the window. Read the stamps of the noted rows and of the new
//     ones, if the store hides any. Move the floor that `newest` sets.
//  3. Test the updated rows again, and then the new rows, a chunk at a time. A call that stops
//     short keeps the chunks that it did.
//  4. Judge the episodes that end_episode() has ended meanwhile.
// A row that a writer overtakes may be misjudged, but the reading then shows that it is not whole.
Members::Outcome Members::advance(const Reading& reading) {
  const Window& window = reading.window();
  check_episodes(window);
  if (counted_) {
    if (const Outcome outcome = counted_->advance(reading); outcome != Outcome::done)
      return outcome;
  }
  if (generation_ != reading.generation() || window.tail < ids_.range().start ||
      window.head < ids_.range().stop || !reading.list_updated_since(updates_seen_, updated_)) {
    start_afresh();
    generation_ = reading.generation();
  }
  updates_seen_ = reading.updates();

  ids_.slide_to(window.ids());
  passing_.slide_to(window.ids());
  if (endings_) endings_->slide_to(window.ids());
  if (session_.hiding().is_declared() || !needs_.empty()) follow_hiding(window);
  if (!updated_.empty()) {
    std::erase_if(updated_, [&](int64_t id) { return id < window.tail || id >= untested_; });
    if (!std::ranges::is_sorted(updated_)) std::ranges::sort(updated_);
    updated_.erase(std::ranges::unique(updated_).begin(), updated_.end());
  }
  move_floor(find_floor(window));
  // A floor that counts the store's own rows never moves down, so the rows below it need no test.
  untested_ = std::max({untested_, window.tail, counted_ ? 0 : floor_});

  for (int64_t chunks = 0; !updated_.empty() || untested_ < window.head; ++chunks) {
    if (chunks == kShortChunks) os::before_long_work();
    if (chunks >= kChunksBesideUpdates) {
      os::check_interrupt();
      if (reading.is_behind_updates()) return Outcome::unfinished;
    }
    if (!(updated_.empty() ? test_new_rows(reading) : test_updated_rows(reading)))
      return Outcome::lost;
  }
  const bool is_done = !endings_ || window.size() == 0 ||
                       endings_->judge_late_ends(reading, [this](int64_t id) { decide(id); });
  return is_done ? Outcome::done : Outcome::lost;
}

// Each chunk pays for every update that has begun since its reading did. So beside an updater, a
// long scan goes on under new readings of its own, and the caller then starts again.
bool Members::follow(const Reading& reading) {
  if (!prepare()) return true;
  const Outcome outcome = advance(reading);
  if (outcome != Outcome::unfinished) return outcome == Outcome::done;
  // Writers may outrun any scan. Then the caller's timeout must get its turn.
  for (int64_t chunks = 2 * reading.window().size() / kTestedTogether; chunks > 0;
       chunks -= kChunksBesideUpdates) {
    if (advance(Reading(session_.ring())) == Outcome::done) break;
  }
  return false;
}

void Members::require_some() const {
  if (ids_.size() > 0) return;
  if (!needs_.empty() && hidden_.size() > 0 &&
      (!has_rule_ || hidden_.size() == ids_.range().size())) {
    fail<EmptyError>(
        "none of the {} rows of {} is visible and has all the late keys that are asked for; "
        "fill() some first",
        hidden_.size(), session_.home().name());
  }
  if (hidden_.size() > 0 && hidden_.size() == ids_.range().size()) {
    fail<EmptyError>("all {} rows of {} are hidden; unhide() some, or write more first",
                     hidden_.size(), session_.home().name());
  }
  fail<EmptyError>(
      "the subset is empty: it has none of the {} rows of {}; check its options, or wait until "
      "len(subset) is above zero",
      ids_.range().size(), session_.home().name());
}

Members::Changes Members::take_changes() {
  untold_ = untested_;
  return std::exchange(changes_, {});
}

}  // namespace tdstore::core
