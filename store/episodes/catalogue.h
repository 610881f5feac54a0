// A handle's list of the live episodes. It starts from the catalogue file, and takes in newer rows
// from their links, so keeping it up costs only as much as was written in between.
#pragma once

#include <list>
#include <map>
#include <set>

#include "store/episodes/record_index.h"
#include "store/episodes/starts.h"

namespace tdstore::core {

// Not thread-safe. Episodes::CatalogueTurn guards the one that a handle keeps.
class Catalogue {
 public:
  using Records = std::map<int64_t, EpisodeRecord>;

  // If it is not within `max_bytes` afterwards, it lacks episodes and must be thrown away.
  Catalogue(Ring& ring, const Window& window, int64_t max_bytes = format::kMaxTensorBytes);
  // Of only the episodes whose ids are in `ids`, as they are in the trail's window. Do not advance
  // it.
  Catalogue(Ring& ring, Trail& trail, IdRange ids);

  // Follows the window, which is no older than any earlier one. With `max_bytes` it may stop short.
  void advance(const Trail& trail, int64_t max_bytes = format::kMaxTensorBytes);
  // Notes the episodes that end_episode(), or their writer's going, has ended since the last call.
  // `ends_marked` counts the calls of end_episode().
  void find_ends(Trail& trail, int64_t ends_marked);

  const Records& records() const { return records_; }
  // For finding many records by id. Call index_records() after each advance() that precedes these.
  void index_records();
  const EpisodeRecord* find(int64_t id) const { return index_->find(id); }  // null if it is absent
  [[gnu::always_inline]] void prefetch(int64_t id) const { index_->prefetch(id); }
  // Valid until the next call.
  Starts& starts(const SliceNeed& need);

  bool is_within(int64_t max_bytes) const { return bytes_ < max_bytes; }
  int64_t head() const { return head_; }
  int64_t generation() const { return generation_; }

 private:
  void scan(const Trail& trail, int64_t stop);
  void scan_to(const Trail& trail, int64_t stop, int64_t max_bytes = format::kMaxTensorBytes);
  void evict(const Trail& trail);
  void find_first_live_rows(const Trail& trail);
  void changed(EpisodeRecord& episode, bool is_live);
  template <class Change>
  void change(EpisodeRecord& episode, const Change& apply);
  template <class Visit>
  void for_each_link(const Trail& trail, IdRange ids, const Visit& visit);

  const Home& home_;
  int64_t generation_;
  IdRange ids_{0, format::kMaxRows};
  int64_t head_ = 0;
  int64_t tail_ = 0;
  int64_t bytes_ = 0;  // roughly
  Records records_;
  std::optional<RecordIndex> index_;
  // The episodes that have not ended. Those that find_ends() has seen as they are now are filed by
  // writer, and need no other look until that goes or end_episode() is called.
  std::set<int64_t> unseen_;
  std::map<uint32_t, std::set<int64_t>> waiting_;
  int64_t ends_marked_ = 0;
  std::list<Starts> starts_;  // most recently used first
};

}  // namespace tdstore::core
