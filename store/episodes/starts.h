// The episodes that slices of one kind can come from, kept up as rows come and go.
#pragma once

#include <deque>

#include "store/episodes/record.h"

namespace tdstore::core {

struct SliceNeed {
  bool operator==(const SliceNeed&) const = default;
  // How many slices can start in the episode. They start at its first live steps.
  int64_t starts_in(const EpisodeRecord& episode) const {
    if (complete_only && !episode.is_complete()) return 0;
    return std::max<int64_t>(episode.length() - span + 1, pad ? 1 : 0);
  }
  // What a list holds for the episode.
  int64_t count_for(const EpisodeRecord& episode) const {
    return by_episode ? std::min<int64_t>(starts_in(episode), 1) : starts_in(episode);
  }

  int64_t span = 1;  // steps from a slice's first to its last
  bool pad = false;
  bool complete_only = false;
  bool by_episode = false;  // then a list does not change as a listed episode grows
};

// Episodes are in the order of their ids, so what is drawn depends on the rows and not on when this
// list was made. Changes come near its ends, where they are cheap.
class Starts {
 public:
  struct Start {
    const EpisodeRecord* episode;
    int64_t step;
  };

  explicit Starts(SliceNeed slice_need) : need(slice_need) {}

  // After any change to the episode, or before it is forgotten.
  void update(const EpisodeRecord& episode, bool is_live);
  // For a list of only some of each episode's starts, which has no records and is read by id.
  void set(int64_t id, int64_t count) { set({id, nullptr, count, 0}); }

  int64_t episodes() const { return std::ssize(items_); }
  const EpisodeRecord& episode(int64_t index) const { return *items_[index].episode; }
  int64_t id(int64_t index) const { return items_[index].id; }
  int64_t total();
  // `index` is below total().
  Start start(int64_t index);
  // The same start, as its episode's id and its place among that episode's starts.
  std::pair<int64_t, int64_t> place(int64_t index);

  const SliceNeed need;

 private:
  struct Item {
    int64_t id;
    const EpisodeRecord* episode;
    int64_t count;
    int64_t offset;  // the starts before this episode, counted from anywhere
  };

  void set(const Item& item);
  std::pair<const Item*, int64_t> find(int64_t index) const;

  std::deque<Item> items_;
  // The items whose offsets agree with each other. It shrinks from whichever end is nearer a
  // change.
  IdRange summed_;
};

}  // namespace tdstore::core
