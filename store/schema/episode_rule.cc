#include "store/schema/episode_rule.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "format/checksum.h"
#include "format/text.h"
#include "store/schema/cast.h"
#include "store/schema/key_names.h"

namespace tdstore::core {
namespace {

std::vector<size_t> default_end_leaves(const WholeTable& table) {
  for (const Key& group : usual_groups()) {
    if (const std::optional<size_t> done = find_leaf(table, group.child(kDoneName))) return {*done};
    std::vector<size_t> leaves;
    for (const char* name : {kTerminatedName, kTruncatedName}) {
      if (const std::optional<size_t> leaf = find_leaf(table, group.child(name)))
        leaves.push_back(*leaf);
    }
    if (!leaves.empty()) return leaves;
  }
  return {};
}

template <class Number>
bool has_true_number(const std::byte* row, int64_t bytes) {
  for (const std::byte* end = row + bytes; row < end; row += sizeof(Number)) {
    Number value;  // NumPy arrays can be misaligned
    std::memcpy(&value, row, sizeof(Number));
    if (std::abs(value) > 0) return true;
  }
  return false;
}

}  // namespace

Flag::Flag(const WholeTable& table, size_t leaf_index)
    : leaf(leaf_index),
      row_bytes(table.leaves[leaf].column->row_bytes()),
      dtype_(component((*table.schema)[table.leaves[leaf].entry].dtype)),
      is_float_(is_float(dtype_)),
      is_one_byte_(row_bytes == 1 && !is_float_) {}

bool Flag::has_true_element(const std::byte* row) const {
  if (!is_float_)
    return std::any_of(row, row + row_bytes, [](std::byte bits) { return bits != std::byte{0}; });
  if (dtype_ == DType::float32) return has_true_number<float>(row, row_bytes);
  if (dtype_ == DType::float64) return has_true_number<double>(row, row_bytes);
  for (int64_t at = 0; at < row_bytes; at += dtype_size(dtype_)) {
    if (std::abs(widen(dtype_, row + at)) > 0) return true;
  }
  return false;
}

EpisodeRule::EpisodeRule(const WholeTable& table, const format::Manifest& manifest) {
  if (manifest.end_keys) {
    for (const Key& key : *manifest.end_keys)
      end_flags.emplace_back(table, leaf_or_fail(table, key, "end_keys"));
  } else {
    for (const size_t leaf : default_end_leaves(table)) end_flags.emplace_back(table, leaf);
  }
  if (!manifest.episode_key) {
    label_leaf = find_leaf(table, default_episode_key());
  } else if (!manifest.episode_key->names.empty()) {
    label_leaf = leaf_or_fail(table, *manifest.episode_key, "episode_key");
  }
  if (label_leaf) label_bytes = table.leaves[*label_leaf].column->row_bytes();
  is_given = manifest.end_keys || !end_flags.empty() || label_leaf;
}

int64_t EpisodeRule::first_end(std::span<const std::byte* const> columns, int64_t first,
                               int64_t stop) const {
  // In blocks, so that a flag that is never set is not searched to the end for each episode.
  constexpr int64_t kBlockRows = 64;
  for (; first < stop; first += kBlockRows) {
    int64_t found = std::min(first + kBlockRows, stop);
    const int64_t block_stop = found;
    for (const Flag& flag : end_flags) {
      const std::byte* rows = columns[flag.leaf];
      if (flag.row_bytes == 1 && block_stop - first == kBlockRows) {
        std::byte any{0};
        for (int64_t i = 0; i < kBlockRows; ++i) any |= rows[first + i];
        if (any == std::byte{0}) continue;
      }
      int64_t row = first;
      while (row < found && !flag.is_set(rows, row)) ++row;
      found = row;
    }
    if (found < block_stop) return found;
  }
  return stop;
}

uint64_t EpisodeRule::label_of(const std::byte* labels, int64_t row) const {
  const std::byte* value = labels + row * label_bytes;
  uint64_t label = 0;
  if (label_bytes == sizeof(label)) {
    std::memcpy(&label, value, sizeof(label));
  } else if (std::cmp_less(label_bytes, sizeof(label))) {
    std::memcpy(&label, value, label_bytes);
  } else {
    label = format::checksum(value, label_bytes);
  }
  return label;
}

std::optional<size_t> find_leaf(const WholeTable& table, const Key& key) {
  const std::optional<int32_t> at = table.find(key);
  if (!at || table.leaf_of_entry[*at] < 0 || (*table.schema)[*at].is_encoded()) return std::nullopt;
  return table.leaf_of_entry[*at];
}

size_t leaf_or_fail(const WholeTable& table, const Key& key, std::string_view option) {
  const std::optional<size_t> leaf = find_leaf(table, key);
  if (!leaf)
    fail<SchemaError>("{}= names {}, which is not a plain tensor of the store's rows", option,
                      quote_key(key));
  return *leaf;
}

std::optional<size_t> find_usual_leaf(const WholeTable& table, const std::string& name) {
  for (const Key& group : usual_groups()) {
    if (const std::optional<size_t> leaf = find_leaf(table, group.child(name))) return leaf;
  }
  return std::nullopt;
}

}  // namespace tdstore::core
