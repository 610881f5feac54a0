// A store records each row's episode in links, which no other format has. Whoever reads an export
// can only go by its flags and labels. This checks whether they would find the same episodes.
#pragma once

#include <algorithm>
#include <unordered_map>

#include "store/convert/source.h"
#include "store/schema/episode_rule.h"

namespace tdstore::convert {

// Stands for a set of episodes, given in any order, and takes no memory for each.
class EpisodeDigest {
 public:
  bool operator==(const EpisodeDigest&) const = default;

  // By the positions of its first and last rows.
  void add(int64_t first, int64_t last, int64_t length);

  int64_t count() const { return count_; }
  bool is_interleaved() const { return is_interleaved_; }

 private:
  int64_t count_ = 0;
  uint64_t sum_ = 0;
  bool is_interleaved_ = false;
};

// Finds the episodes that an import would, from rows that pass by in order.
class MarkedEpisodes {
 public:
  // The rows will be in `format`. In most, they are loose arrays, where an import knows more names.
  MarkedEpisodes(const std::vector<Leaf>& leaves, Format format);

  bool has_flags() const { return !rule_->end_flags.empty() || start_flag_; }
  bool has_labels() const { return rule_->label_leaf.has_value(); }
  bool reads(size_t leaf) const { return std::ranges::binary_search(leaves_, leaf); }

  // `items` has an entry for each leaf.
  void add(Positions rows, const std::vector<Items>& items);
  EpisodeDigest finish();

 private:
  struct Open {
    int64_t first = 0;
    int64_t last = 0;
    int64_t length = 0;
  };
  void close(uint64_t label);

  std::vector<size_t> leaves_;  // those that are in the table, in its order
  std::optional<core::Table> table_;
  std::optional<core::EpisodeRule> rule_;
  std::optional<core::Flag> start_flag_;
  std::unordered_map<uint64_t, Open> open_;  // by label
  EpisodeDigest digest_;
};

}  // namespace tdstore::convert
