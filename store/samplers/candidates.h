// The rows that a sampler may draw: those of a window or, with a subset or hiding, the members
// among them.
#pragma once

#include <algorithm>
#include <optional>

#include "store/samplers/draws.h"
#include "store/subsets/members.h"

namespace tdstore::core {

// Whether any of `ids` is in `hidden`, which may be null. Some of the ids may be kNoRow.
inline bool has_hidden_row(const IdSet* hidden, std::span<const int64_t> ids) {
  return hidden != nullptr &&
         std::ranges::any_of(ids, [hidden](int64_t id) { return hidden->contains(id); });
}

class Candidates {
 public:
  // Refreshes the reading, and brings `members` up to it unless that is null. There may be no rows.
  // Returns nothing if the read must start again.
  static std::optional<Candidates> find(Reading& reading, Members* members) {
    reading.refresh(1);
    if (members != nullptr && !members->follow(reading)) return std::nullopt;
    return Candidates(reading.window().ids(), members);
  }

  // Throws EmptyError if there is no row.
  void require_some(const Session& session) const {
    if (window_.size() == 0)
      fail<EmptyError>("{} has no rows to sample; wait(min_len=...) blocks until it does",
                       session.home().name());
    if (members_ != nullptr) members_->require_some();
  }

  int64_t size() const { return members_ != nullptr ? members_->ids().size() : window_.size(); }
  bool contains(int64_t id) const {
    if (members_ != nullptr) return members_->ids().contains(id);
    return id >= window_.start && id < window_.stop;
  }
  // The rows that no item may have, even beside the row that was drawn. Null if there are none.
  const IdSet* hidden() const { return members_ != nullptr ? members_->hidden() : nullptr; }
  // The oldest has position 0.
  int64_t at(int64_t position) const {
    return members_ != nullptr ? members_->ids().at(position) : window_.start + position;
  }

  // Uniformly. There must be a row.
  int64_t draw(Draws& draws) const { return at(draws.below(size())); }
  void draw(Draws& draws, std::span<int64_t> ids) const {
    if (members_ != nullptr) {
      members_->ids().draw(ids, [&](int64_t count) { return draws.below(count); });
      return;
    }
    const IdRange window = window_;
    for (int64_t& id : ids) id = window.start + draws.below(window.size());
  }

 private:
  Candidates(IdRange window, const Members* members) : window_(window), members_(members) {}

  IdRange window_;
  const Members* members_;
};

}  // namespace tdstore::core
