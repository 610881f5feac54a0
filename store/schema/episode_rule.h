// Which of a store's keys say where episodes end.
#pragma once

#include <vector>

#include "format/manifest.h"
#include "store/schema/table.h"

namespace tdstore::core {

// A tensor that is true in a row if any of its elements is neither zero nor NaN. World-model data
// has NaN for the flags of an episode's first row, which no action led to.
struct Flag {
  Flag(const WholeTable& table, size_t leaf_index);
  bool is_set(const std::byte* rows, int64_t row) const {
    return is_one_byte_ ? rows[row] != std::byte{0} : has_true_element(rows + row * row_bytes);
  }

  size_t leaf;
  int64_t row_bytes;

 private:
  bool has_true_element(const std::byte* row) const;

  DType dtype_;  // of a real number, if the flag is complex
  bool is_float_;
  bool is_one_byte_;  // and not a float
};

struct EpisodeRule {
  // Applies the defaults. Throws SchemaError for a named key that is not a tensor of the table.
  EpisodeRule(const WholeTable& table, const format::Manifest& manifest);

  // Equal for equal values of the episode key.
  uint64_t label_of(const std::byte* labels, int64_t row) const;
  // The first of these rows that ends an episode, or `stop`. `columns` has the rows of each leaf.
  int64_t first_end(std::span<const std::byte* const> columns, int64_t first, int64_t stop) const;

  std::vector<Flag> end_flags;
  std::optional<size_t> label_leaf;
  int64_t label_bytes = 0;
  // False if only add_episode() and end_episode() could give this store episodes.
  bool is_given = false;
};

// The leaf of a tensor key that is not encoded.
std::optional<size_t> find_leaf(const WholeTable& table, const Key& key);
// `option` is the argument that named the key.
size_t leaf_or_fail(const WholeTable& table, const Key& key, std::string_view option);
// Under "next", or else at the root.
std::optional<size_t> find_usual_leaf(const WholeTable& table, const std::string& name);

}  // namespace tdstore::core
