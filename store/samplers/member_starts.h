// The rows of a subset at which slices can start, by episode.
#pragma once

#include <deque>
#include <map>

#include "store/episodes/catalogue.h"
#include "store/samplers/draws.h"
#include "store/subsets/members.h"

namespace tdstore::core {

// It lists the subset's rows under their episodes, and keeps that list up as rows come, go and
// change. The catalogue then says which of an episode's rows can start a slice. Not thread-safe.
class MemberStarts {
 public:
  explicit MemberStarts(Members& members) : members_(members) {}

  // Begins a batch. The members and the catalogue have been brought up to the trail's window. The
  // trail and the catalogue are borrowed until the next call.
  void follow(const Trail& trail, Catalogue& catalogue);

  // Every start is as likely or, `by_episode`, every episode that has one and then each of its
  // starts. A batch must keep to one of the two. Returns nothing if there is no start.
  std::optional<Starts::Start> draw(Draws& draws, const SliceNeed& need, bool by_episode);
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
    int64_t total_before = 0;
  };
  struct Listing {
    std::vector<EpisodeStarts> episodes;
    int64_t total = 0;
  };

  void evict(int64_t tail);
  void place(int64_t id);
  EpisodeStarts starts_in(const EpisodeRows& episode, const SliceNeed& need) const;
  std::optional<Starts::Start> try_once(Draws& draws, const SliceNeed& need, bool by_episode) const;
  const Listing& list(const SliceNeed& need);

  Members& members_;
  std::deque<EpisodeRows> episodes_;  // by id: those with a live row in the subset
  int64_t head_ = 0;

  // For one batch.
  const Trail* trail_ = nullptr;
  const Catalogue* catalogue_ = nullptr;
  int64_t failed_tries_ = 0;
  std::map<int64_t, Listing> listings_;  // by the slices' span
};

}  // namespace tdstore::core
