// The rows of a subset at which slices can start, by episode.
#pragma once

#include <deque>
#include <map>
#include <set>

#include "store/episodes/catalogue.h"
#include "store/samplers/draws.h"
#include "store/samplers/hidden_steps.h"
#include "store/subsets/members.h"

namespace tdstore::core {

// It lists the subset's rows under their episodes, and keeps that list up as rows come, go and
// change. The catalogue then says which of an episode's rows can start a slice. Not thread-safe.
class MemberStarts {
 public:
  // It borrows both. No slice that has a hidden step counts.
  MemberStarts(Members& members, const HiddenSteps& hidden) : members_(members), hidden_(hidden) {}

  // Begins a batch. The members, the hidden steps and the catalogue have been brought up to the
  // trail's window. The trail and the catalogue are borrowed until the next call.
  void follow(const Trail& trail, Catalogue& catalogue);

  // Every start is as likely or, `by_episode`, every episode that has one and then each of its
  // starts. It draws from the list for `listed`, which has all the starts that `need` has, and
  // returns nothing if the draw is not one of those. That list must not be empty.
  std::optional<Starts::Start> try_draw(Draws& draws, const SliceNeed& listed,
                                        const SliceNeed& need, bool by_episode);
  // The starts or, `by_episode`, the episodes that have one.
  int64_t count(const SliceNeed& need, bool by_episode);

 private:
  struct EpisodeRows {
    int64_t id;
    std::vector<Waypoint> rows{};  // in order; the first few may be evicted
  };
  struct EpisodeStarts {
    const EpisodeRecord* episode = nullptr;
    std::span<const Waypoint> rows{};
  };

  void evict(int64_t tail);
  void place(int64_t id);
  void note_change(int64_t episode);
  void recount(Starts& list, int64_t episode);
  EpisodeStarts starts_in(int64_t episode, const SliceNeed& need);
  Starts& list(const SliceNeed& need);

  Members& members_;
  const HiddenSteps& hidden_;
  std::deque<EpisodeRows> episodes_;  // by id: those with a live row in the subset
  int64_t head_ = 0;
  int64_t hiding_seen_ = 0;
  std::map<int64_t, Starts> lists_;  // by the slices' span
  // The episodes whose counts in those lists may be out of date.
  std::set<int64_t> changed_;

  // For one batch.
  const Trail* trail_ = nullptr;
  const Catalogue* catalogue_ = nullptr;
  // The starts of the episodes that have hidden steps, by episode and span.
  std::map<std::pair<int64_t, int64_t>, std::vector<Waypoint>> visible_starts_;
};

}  // namespace tdstore::core
