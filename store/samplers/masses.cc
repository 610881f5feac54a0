#include "store/samplers/masses.h"

#include <bit>
#include <cmath>

namespace tdstore::core {

double Masses::mass_of(const Priorities::Reader& priorities, int64_t id) {
  if (members_ != nullptr && !members_->ids().contains(id)) return 0;
  if (const float priority = priorities.at(id); priority != last_priority_) {
    last_priority_ = priority;
    last_mass_ = std::pow(priority + eps_, alpha_);
  }
  return last_mass_;
}

// A row that cannot start a slice has a negative leaf, until the row that would end one comes.
// A leaf of zero has a sign too, which it needs if its row joins the subset later.
void Masses::add_rows(Session& session, const Reading& reading) {
  constexpr int64_t kLongRows = 1 << 14;
  const Window& window = reading.window();
  if (ids_.stop == window.head) return;
  const bool is_long = window.head - ids_.stop >= kLongRows;
  if (is_long) os::before_long_work();
  const Priorities::Reader priorities(session.priorities(), window);
  const std::optional<Trail> trail =
      need_ ? std::optional<Trail>(std::in_place, session.episodes(), reading) : std::nullopt;
  for (int64_t& id = ids_.stop; id < window.head; ++id) {
    if (is_long && id % kLongRows == 0) {
      tree_->settle();
      os::check_interrupt();
    }
    const double mass = mass_of(priorities, id);
    bool can_start = !trail || (need_->pad && trail->link(id).step == 0);
    if (!next_steps_.empty()) {
      const int64_t previous = trail->behind(id, 1);
      can_start = previous == kNoRow;
      if (!can_start) next_steps_[previous & mask()] = id;
      next_steps_[id & mask()] = kNoRow;
    }
    tree_->set(id & mask(), can_start ? mass : -mass);
    const int64_t start = trail ? trail->behind(id, need_->span - 1) : kNoRow;
    if (start != kNoRow) tree_->set(start & mask(), of(start));
  }
}

// Following the store:
//  1. Note how far the priority log is done, and then the window.
//  2. Clear the rows that left the window, and read the priorities of those that entered it.
//  3. Read the priorities of the logged rows again, and of those that joined or left the subset. If
//     either log has run on too far, start afresh.
std::optional<Candidates> Masses::follow(Session& session, Reading& reading) {
  const ChangeLog::Cursor next = Priorities::cursor(reading);
  const std::optional<Candidates> candidates = Candidates::find(reading, members_);
  if (!candidates) return std::nullopt;
  const Window& window = reading.window();
  for (const int64_t id : std::exchange(ruled_out_, {})) tree_->set(id & mask(), of(id));
  if (members_ != nullptr) {
    const Members::Changes changes = members_->take_changes();
    changed_.insert(changed_.end(), changes.ids.begin(), changes.ids.end());
    if (changes.are_unknown) tree_.reset();
  }
  if (!tree_ || window.size() > tree_->leaves() ||
      !session.priorities().read_changes(cursor_, next, changed_)) {
    changed_.clear();
    // A ring's tree is made once, unless the ring is mostly empty.
    const int64_t rows = window.size() * 4 > window.capacity ? window.capacity : window.size();
    tree_.reset();
    tree_.emplace(static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(rows, 64))));
    // A whole episode is found by the id of its first row, which must therefore be live.
    if (need_ && need_->pad && need_->span < format::kMaxRows)
      next_steps_.assign(tree_->leaves(), kNoRow);
    ids_ = {window.tail, window.tail};
    cursor_ = next;
  }
  for (int64_t id = ids_.start; id < std::min(window.tail, ids_.stop); ++id) {
    tree_->set(id & mask(), 0);
    if (const int64_t heir = next_steps_.empty() ? kNoRow : next_steps_[id & mask()]; heir > id)
      tree_->set(heir & mask(), of(heir));
  }
  ids_ = {window.tail, std::max(ids_.stop, window.tail)};
  add_rows(session, reading);

  std::erase_if(changed_, [&](int64_t id) { return id < window.tail || id >= window.head; });
  if (!changed_.empty()) {
    const Priorities::Reader priorities(session.priorities(), window);
    for (const int64_t id : changed_) {
      tree_->prefetch(id & mask());
      priorities.prefetch(id);
    }
    for (const int64_t id : changed_)
      tree_->set(id & mask(), std::copysign(mass_of(priorities, id), tree_->leaf(id & mask())));
  }
  tree_->settle();
  changed_.clear();
  cursor_ = next;
  return candidates;
}

Mass Masses::total(Session& session) {
  retry(session,
        [&](Reading& reading, const Retries& /*retries*/) { return follow(session, reading); });
  return {tree_->total(), tree_->smallest()};
}

void Masses::require_some(const Session& session) const {
  if (has_some()) return;
  fail<EmptyError>("every priority of {}{} is zero; pass an eps above zero", subset_words(members_),
                   session.home().name());
}

bool Masses::draw_another(Draws& draws, int64_t& id) {
  if (id != kNoRow) {
    ruled_out_.push_back(id);
    tree_->set(id & mask(), -of(id));
    tree_->settle();
  }
  if (!has_some()) return false;
  draw(draws, {&id, 1});
  return true;
}

void Masses::draw(Draws& draws, std::span<int64_t> ids) const {
  boost::container::small_vector<double, 512> fractions(ids.size(), boost::container::default_init);
  for (double& fraction : fractions) fraction = draws.fraction();
  find({fractions.data(), fractions.size()}, ids);
}

void Masses::draw_evenly(Draws& draws, std::span<int64_t> ids) const {
  const auto parts = static_cast<double>(ids.size());
  std::vector<double> fractions(ids.size());
  for (double part = 0; double& fraction : fractions)
    fraction = std::min((part++ + draws.fraction()) / parts, std::nextafter(1.0, 0));
  find(fractions, ids);
}

void Masses::find(std::span<double> fractions, std::span<int64_t> ids) const {
  tree_->find(ids_.start & mask(), fractions, ids);
  for (int64_t& id : ids) id = ids_.start + ((id - ids_.start) & mask());
}

float Masses::importance_weight(int64_t id, double beta) const {
  const double ratio = tree_->smallest() / of(id);
  // Single precision is the faster, and the result has no more.
  return ratio > 1e-30 ? std::pow(static_cast<float>(ratio), static_cast<float>(beta))
                       : static_cast<float>(std::pow(ratio, beta));
}

}  // namespace tdstore::core
