#include "store/subsets/members.h"

#include <algorithm>
#include <numeric>

namespace tdstore::core {
namespace {

constexpr int64_t kTestedTogether = 4096;

}  // namespace

Members::Members(Session& session, const SubsetRule& rule) : session_(session), rule_(rule) {
  check_rule(rule);
  for (size_t step = rule.size(); step-- > 0 && !newest_;) {
    newest_ = rule[step].newest;
    if (newest_ && step > 0) {
      counted_ = std::make_unique<Members>(
          session, SubsetRule(rule.begin(), rule.begin() + static_cast<int64_t>(step)));
    }
  }
  if (session.table() != nullptr) prepare();
}

void Members::prepare() {
  std::optional<std::vector<Condition>> last_step;
  for (const SubsetOptions& options : rule_) {
    if (!options.last_step) continue;
    if (!last_step) last_step.emplace();
    last_step->insert(last_step->end(), options.last_step->begin(), options.last_step->end());
  }
  if (last_step) endings_.emplace(session_, *last_step);
  row_test_.emplace(session_, rule_);
  rule_ = {};
}

void Members::start_afresh() {
  ids_ = passing_ = {};
  if (endings_) endings_->forget_all();
  floor_ = untested_ = untold_ = 0;
  changes_ = {true, {}};
}

void Members::decide(int64_t id) {
  const bool is_in = id >= floor_ && passing_.contains(id) && (!endings_ || endings_->keeps(id));
  if (!ids_.set(id, is_in) || id >= untold_ || changes_.are_unknown) return;
  changes_.ids.push_back(id);
  // Past this, looking at every row costs the user little more, and the list stays short.
  if (std::ssize(changes_.ids) > kTestedTogether + ids_.range().size() / 8) changes_ = {true, {}};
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

bool Members::test_updated_rows(const Reading& reading) {
  std::erase_if(to_test_,
                [&](int64_t id) { return id < reading.window().tail || id >= untested_; });
  std::ranges::sort(to_test_);
  to_test_.erase(std::ranges::unique(to_test_).begin(), to_test_.end());
  if (std::ssize(to_test_) > kTestedTogether) os::before_long_work();
  for (size_t first = 0; first < to_test_.size(); first += kTestedTogether) {
    passes_.resize(std::min<size_t>(kTestedTogether, to_test_.size() - first));
    const std::span ids(to_test_.data() + first, passes_.size());
    if (!row_test_->test(reading, ids, passes_)) return false;
    for (size_t i = 0; i < ids.size(); ++i) {
      if (passing_.set(ids[i], passes_[i] != 0)) decide(ids[i]);
    }
    if (endings_ && !endings_->judge(reading, ids, [this](int64_t id) { decide(id); }))
      return false;
  }
  return true;
}

bool Members::test_new_rows(const Reading& reading) {
  const int64_t head = reading.window().head;
  // A floor that counts the store's own rows never moves down.
  untested_ = std::max({untested_, reading.window().tail, counted_ ? 0 : floor_});
  if (head - untested_ > kTestedTogether) os::before_long_work();
  while (untested_ < head) {
    const IdRange rows{untested_, std::min(untested_ + kTestedTogether, head)};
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
    ids_.set(rows.start, passes_);
    untested_ = rows.stop;
    if (untested_ < head) os::check_interrupt();
  }
  return true;
}

// Following the store:
//  1. List the rows that were updated between the last reading and this one. If the row log does
//     not reach back that far, or ids may have been given out again, forget every row.
//  2. Drop the rows that have left the window, and move the floor that `newest` sets.
//  3. Test the updated rows again. Only then count their updates as seen.
//  4. Test the new rows, a chunk at a time. A call that stops short keeps the chunks that it did.
//  5. Judge the episodes that end_episode() has ended meanwhile.
// A row that a writer overtakes may be misjudged, but the reading then shows that it is not whole.
bool Members::follow(const Reading& reading) {
  const Window& window = reading.window();
  if (!row_test_) {
    if (session_.table() == nullptr) return true;
    prepare();
  }
  if (counted_ && !counted_->follow(reading)) return false;

  to_test_.clear();
  if (generation_ != reading.generation() || window.tail < ids_.range().start ||
      window.head < ids_.range().stop || !reading.list_updated_since(updates_seen_, to_test_)) {
    to_test_.clear();
    start_afresh();
    generation_ = reading.generation();
  }

  ids_.slide_to(window.ids());
  passing_.slide_to(window.ids());
  if (endings_) endings_->slide_to(window.ids());
  move_floor(find_floor(window));

  if (!to_test_.empty() && !test_updated_rows(reading)) return false;
  updates_seen_ = reading.updates();
  if (!test_new_rows(reading)) return false;
  return !endings_ || window.size() == 0 ||
         endings_->judge_late_ends(reading, [this](int64_t id) { decide(id); });
}

void Members::require_some() const {
  if (ids_.size() > 0) return;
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
