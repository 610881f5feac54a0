#include "store/samplers/weights.h"

#include <bit>
#include <cmath>

#include "store/ring/priorities.h"

namespace tdstore::core {

double Weights::weigh(float priority) {
  if (priority != last_priority_) {
    last_priority_ = priority;
    last_weight_ = std::pow(priority + eps_, alpha_);
  }
  return last_weight_;
}

// A row that cannot start a slice has a negative leaf, until the row that would end one comes.
void Weights::add_rows(Session& session, const Window& window) {
  constexpr int64_t kLongRows = 1 << 14;
  if (ids_.stop == window.head) return;
  const bool is_long = window.head - ids_.stop >= kLongRows;
  if (is_long) os::before_long_work();
  const PriorityReader priorities(session, window);
  const std::optional<Trail> trail =
      need_ ? std::optional<Trail>(std::in_place, session, window) : std::nullopt;
  for (int64_t& id = ids_.stop; id < window.head; ++id) {
    if (is_long && id % kLongRows == 0) {
      tree_->settle();
      os::check_interrupt();
    }
    const double weight = weigh(priorities.at(id));
    const bool can_start = !trail || (need_->pad && trail->link(id).step == 0);
    tree_->set(id & mask(), can_start ? weight : -weight);
    const int64_t start = trail ? trail->behind(id, need_->span - 1) : kNoRow;
    if (start != kNoRow) tree_->set(start & mask(), of(start));
  }
}

//  1. Note how far the log is done, and then the window, which so holds every id logged up to
//  there.
//  2. Clear the rows that left the window, and read the priorities of those that entered it.
//  3. Read the priorities of the logged rows again. If the log has run on too far, start afresh.
void Weights::follow(Session& session, Reading& reading) {
  const int64_t position = reading.state().priority_log_done.get();
  reading.refresh(1);
  const Window& window = reading.window();
  for (const int64_t id : std::exchange(ruled_out_, {})) tree_->set(id & mask(), of(id));
  changed_.clear();
  if (!tree_ || state_ != &reading.state() || window.size() > tree_->leaves() ||
      !read_priority_log(session, *state_, log_position_, changed_)) {
    changed_.clear();
    // A ring's tree is made once, unless the ring is mostly empty.
    const int64_t rows = window.size() * 4 > window.capacity ? window.capacity : window.size();
    tree_.reset();
    tree_.emplace(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(rows, 64))));
    state_ = &reading.state();
    ids_ = {window.tail, window.tail};
    log_position_ = position;
  }
  for (int64_t id = ids_.start; id < std::min(window.tail, ids_.stop); ++id)
    tree_->set(id & mask(), 0);
  ids_ = {window.tail, std::max(ids_.stop, window.tail)};
  add_rows(session, window);

  std::erase_if(changed_, [&](int64_t id) { return id < window.tail || id >= window.head; });
  if (!changed_.empty()) {
    const PriorityReader priorities(session, window);
    for (const int64_t id : changed_) {
      tree_->prefetch(id & mask());
      __builtin_prefetch(priorities.cell(id));
    }
    for (const int64_t id : changed_)
      tree_->set(id & mask(), std::copysign(weigh(priorities.at(id)), tree_->leaf(id & mask())));
  }
  tree_->settle();
  log_position_ = position;
}

void Weights::require_some(const Session& session) const {
  if (tree_->total() > 0) return;
  fail<EmptyError>("every priority of {} is zero; pass an eps above zero",
                   quote(session.path.native()));
}

bool Weights::draw_another(Draws& draws, int64_t& id) {
  if (id != kNoRow) {
    ruled_out_.push_back(id);
    tree_->set(id & mask(), -of(id));
    tree_->settle();
  }
  if (!(tree_->total() > 0)) return false;
  draw(draws, {&id, 1});
  return true;
}

void Weights::draw(Draws& draws, std::span<int64_t> ids) const {
  boost::container::small_vector<double, 512> fractions(ids.size(), boost::container::default_init);
  for (double& fraction : fractions) fraction = draws.fraction();
  tree_->find(ids_.start & mask(), {fractions.data(), fractions.size()}, ids);
  for (int64_t& id : ids) id = ids_.start + ((id - ids_.start) & mask());
}

float Weights::correction(int64_t id, double beta) const {
  const double ratio = tree_->smallest() / of(id);
  // Single precision is the faster, and the result has no more.
  return ratio > 1e-30 ? std::pow(static_cast<float>(ratio), static_cast<float>(beta))
                       : static_cast<float>(std::pow(ratio, beta));
}

}  // namespace tdstore::core
