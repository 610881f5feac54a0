// Finding an episode's record by its id with one cache miss, where the catalogue's tree takes many.
#pragma once

#include <bit>
#include <vector>

#include "format/golden_ratio.h"
#include "store/episodes/record.h"

namespace tdstore::core {

// A hash table with linear probing. An episode that is forgotten keeps its entry, without a record,
// so the table fills up over time and its owner then makes a new one.
class RecordIndex {
 public:
  // With room for half as many episodes again.
  explicit RecordIndex(size_t episodes)
      : entries_(std::bit_ceil(3 * episodes + 64)), shift_(std::countl_zero(entries_.size() - 1)) {}

  // `record` is null to forget the episode. False, with nothing changed, if the table is full.
  bool set(int64_t id, EpisodeRecord* record) {
    Entry& entry = entries_[place_of(id)];
    if (entry.id == kNoRow && ++used_ > entries_.size() / 2) return false;
    entry = {id, record};
    return true;
  }
  EpisodeRecord* find(int64_t id) const { return entries_[place_of(id)].record; }
  [[gnu::always_inline]] void prefetch(int64_t id) const {
    __builtin_prefetch(&entries_[first_place_of(id)]);
  }

 private:
  struct Entry {
    int64_t id = kNoRow;
    EpisodeRecord* record = nullptr;
  };

  size_t first_place_of(int64_t id) const {
    // Episodes of one length have evenly spaced ids, some of which one product would bunch up.
    const uint64_t bits = static_cast<uint64_t>(id) * format::kGoldenRatio;
    return (bits ^ (bits >> 32)) * format::kGoldenRatio >> shift_;
  }
  size_t place_of(int64_t id) const {
    size_t place = first_place_of(id);
    while (entries_[place].id != id && entries_[place].id != kNoRow)
      place = (place + 1) & (entries_.size() - 1);
    return place;
  }

  std::vector<Entry> entries_;
  int shift_;
  size_t used_ = 0;
};

}  // namespace tdstore::core
