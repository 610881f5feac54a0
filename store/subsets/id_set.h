// A set of row ids: one bit for each row, under a tree of counts.
#pragma once

#include <span>
#include <vector>

#include "tdstore/options.h"

namespace tdstore::core {

// Every id in the set lies in a range, which slides along with a store's window. The bits and the
// counts take at most six bits for each id of the largest range so far. Copy a set to freeze it.
// Not thread-safe, even in its const calls.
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
  // Fills `ids` with uniform draws from the set, which must not be empty. `below(n)` gives a random
  // number under n. The draws depend only on those numbers, the set's ids and its range.
  template <class Below>
  void draw(std::span<int64_t> ids, const Below& below) const;
  // The first `most` of the set's ids that are in `within`, in order.
  std::vector<int64_t> list(IdRange within, int64_t most = INT64_MAX) const;
  // Depends on the set's ids alone, and is the same in every process and release.
  uint64_t digest() const;

 private:
  size_t word_of(int64_t id) const { return static_cast<size_t>(id >> 6) & (words_.size() - 1); }
  int64_t count_before_word(size_t word) const;
  bool is_sparse() const { return size() < range_.size() / 8; }
  void store_word(int64_t id, uint64_t bits);
  void keep_listed(int64_t id, bool is_in);
  void select_in_tree(std::span<int64_t> positions) const;
  void grow(int64_t words);

  IdRange range_;
  // Id `i` has bit `i % 64` of word `i / 64`, modulo their number, which is a power of two. The two
  // ends of the range never share a word.
  std::vector<uint64_t> words_{0};
  // Node `n` has the children `2n` and `2n + 1`, and word `w` is node `words_.size() + w`.
  std::vector<int64_t> counts_{0, 0};

  // A sparse set that is much selected from also lists its ids, from `listed_[unlisted_]` on. It
  // gives the list up if changes in the middle cost more than selecting from the list has saved.
  mutable std::vector<int64_t> listed_;
  mutable int64_t unlisted_ = 0;
  mutable int64_t moves_earned_ = 0;
  mutable int64_t selected_from_tree_ = 0;
};

template <class Below>
void IdSet::draw(std::span<int64_t> ids, const Below& below) const {
  if (is_sparse()) {
    const int64_t count = size();
    for (int64_t& id : ids) id = below(count);
    select(ids);
    return;
  }
  // Trying ids of the range is quicker than the tree, since at least one try in eight succeeds.
  const IdRange range = range_;
  const uint64_t* words = words_.data();
  const size_t mask = words_.size() - 1;
  for (size_t found = 0; found < ids.size();) {
    const int64_t id = ids[found] = range.start + below(range.size());
    found += words[static_cast<size_t>(id >> 6) & mask] >> (id & 63) & 1;
  }
}

}  // namespace tdstore::core
