// A set of row ids: one bit for each row, under a tree of counts.
#pragma once

#include <span>
#include <vector>

#include "tdstore/options.h"

namespace tdstore::core {

// Every id in the set lies in a range, which slides along with a store's window. The set takes at
// most six bits for each id of the largest range that it has had. Copy it to freeze it. Not
// thread-safe.
class IdSet {
 public:
  // Drops the ids below `range`. Neither end of the range may move back.
  void slide_to(IdRange range);
  IdRange range() const { return range_; }

  int64_t size() const { return counts_[1]; }
  // Any id may be asked for.
  bool contains(int64_t id) const {
    return id >= range_.start && id < range_.stop && (words_[word_of(id)] >> (id & 63) & 1) != 0;
  }
  // The id must be in the range. Returns whether the set changed.
  bool set(int64_t id, bool is_in);
  // Sets the ids from `first` on, which must be in the range, to whether each flag is nonzero.
  void set(int64_t first, std::span<const uint8_t> flags);

  // How many of the set's ids are below `id`, which may be any id.
  int64_t count_below(int64_t id) const;
  // The id that has `position` smaller ones in the set. The position is below size().
  int64_t at(int64_t position) const;
  // Replaces each position with its id. This is several times as fast as calling at() for each.
  void select(std::span<int64_t> positions) const;
  // The first `most` of the set's ids that are in `within`, in order.
  std::vector<int64_t> list(IdRange within, int64_t most = INT64_MAX) const;
  // Depends on the set's ids alone, and is the same in every process and release.
  uint64_t digest() const;

 private:
  size_t word_of(int64_t id) const { return static_cast<size_t>(id >> 6) & (words_.size() - 1); }
  int64_t count_before_word(size_t word) const;
  void store(size_t word, uint64_t bits);
  void grow(int64_t words);

  IdRange range_;
  // Id `i` has bit `i % 64` of word `i / 64`, modulo their number, which is a power of two. The two
  // ends of the range never share a word.
  std::vector<uint64_t> words_{0};
  // Node `n` has the children `2n` and `2n + 1`, and word `w` is node `words_.size() + w`.
  std::vector<int64_t> counts_{0, 0};
};

}  // namespace tdstore::core
