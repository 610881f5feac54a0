#include "store/convert/usual_names.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <cstring>
#include <numeric>

#include "format/shape.h"
#include "store/schema/cast.h"
#include "store/schema/key_names.h"

namespace tdstore::convert {
namespace {

using Names = std::span<const char* const>;

constexpr std::array kObservationNames{"obs", "observation", "observations", "state", "states"};
constexpr std::array kActionNames{"act", "acts", "action", "actions"};
constexpr std::array kRewardNames{"rew", "rews", "reward", "rewards"};
// Each of these marks every end by itself. A flag beside it may also be set at a lost life.
constexpr std::array kEveryEndNames{"episode_terminals", "is_last"};
// Each of these may mark only one kind of end.
constexpr std::array kSomeEndsNames{
    "dones",       "terminal",    "terminals",           "terminations",
    "terminateds", "is_terminal", "episode_ends",        "timeouts",
    "truncations", "truncateds",  core::kTerminatedName, core::kTruncatedName};
constexpr std::array kStartNames{"episode_starts", "episode_start", "is_first"};
constexpr std::array kLabelNames{"episode", "episode_id", "episode_index", "episode_idx"};
constexpr std::array kFormatsWithLabels{"hdf5", "zarr", "parquet", "jsonl"};
constexpr std::array kEndListNames{"episode_ends"};
constexpr std::array kLengthListNames{"episode_lengths", "traj_lengths", "ep_lengths"};

bool is_among(Names names, std::string_view name) { return std::ranges::count(names, name) > 0; }

// In lower case. A dot separates names too, as after tensordict's flatten_keys().
std::vector<std::string> words_of(const Key& key) {
  std::vector<std::string> words;
  for (const std::string& name : key.names) {
    words.emplace_back();
    for (const unsigned char c : name) {
      if (c == '.') {
        words.emplace_back();
      } else {
        words.back() += static_cast<char>(std::tolower(c));
      }
    }
  }
  return words;
}

bool is_end_name(std::string_view name) {
  return name == core::kDoneName || is_among(kEveryEndNames, name) ||
         is_among(kSomeEndsNames, name);
}

bool has_one_number_per_item(const Leaf& leaf) {
  return leaf.form == Leaf::Form::dense && !leaf.in_stack && !leaf.shape.empty() &&
         format::byte_size(DType::uint8, leaf.item_shape()) == 1 &&
         (leaf.dtype == DType::boolean || core::can_cast(leaf.dtype, DType::float64));
}

// The flags with one of these names, directly under `group`.
std::vector<size_t> flags_named(const std::vector<Leaf>& leaves, const Key& group, Names names) {
  std::vector<size_t> found;
  for (size_t i = 0; i < leaves.size(); ++i) {
    std::vector<std::string> words = words_of(leaves[i].key);
    if (!leaves[i].by_row || !is_among(names, words.back())) continue;
    words.pop_back();
    if (words == group.names && has_one_number_per_item(leaves[i])) found.push_back(i);
  }
  return found;
}

bool has_key(const std::vector<Leaf>& leaves, const Key& key) {
  return std::ranges::any_of(leaves,
                             [&](const Leaf& leaf) { return leaf.by_row && leaf.key == key; });
}

template <class Visit>
void for_each_number(Source& source, size_t index, const Visit& visit) {
  const DType dtype = source.leaves()[index].dtype;
  std::vector<double> numbers;
  source.scan_leaf(index, [&](size_t /*leaf*/, Positions positions, const Items& items) {
    numbers.resize(items.count);
    core::cast(dtype == DType::boolean ? DType::uint8 : dtype, items.data.get(), DType::float64,
               numbers.data(), items.count);
    for (int64_t i = 0; i < items.count; ++i) visit(positions[i], numbers[i]);
  });
}

// Empty unless the list divides the rows exactly.
std::vector<int64_t> starts_in_list(Source& source, size_t index) {
  const std::string name = words_of(source.leaves()[index].key).back();
  const bool has_starts = is_among(kStartNames, name);
  const bool has_lengths = is_among(kLengthListNames, name);
  if (!has_starts && !has_lengths && !is_among(kEndListNames, name)) return {};
  std::vector<double> edges;
  for_each_number(source, index, [&](int64_t /*item*/, double value) { edges.push_back(value); });
  const auto rows = static_cast<double>(source.rows());
  if (edges.empty()) return {};
  if (has_lengths) std::partial_sum(edges.begin(), edges.end(), edges.begin());
  if (has_starts) {
    if (edges.back() < rows) edges.push_back(rows);
  } else {
    if (!has_lengths && edges.back() == rows - 1) {  // each is an episode's last row
      for (double& edge : edges) ++edge;
    }
    edges.insert(edges.begin(), 0);
  }
  const auto is_out_of_order = [](double a, double b) { return !(a < b) || a != std::floor(a); };
  if (edges[0] != 0 || edges.back() != rows ||
      std::ranges::adjacent_find(edges, is_out_of_order) != edges.end())
    return {};
  return {edges.begin(), edges.end() - 1};
}

}  // namespace

Role role_of(const Key& key) {
  const std::vector<std::string> words = words_of(key);
  const auto mentions = [&](Names names) {
    return std::ranges::any_of(words, [&](const auto& word) { return is_among(names, word); });
  };
  if (mentions(kObservationNames)) return Role::observation;
  if (mentions(kActionNames)) return Role::action;
  const bool is_flag = is_end_name(words.back()) && !is_among(kEndListNames, words.back());
  return is_flag || mentions(kRewardNames) ? Role::outcome : Role::none;
}

std::optional<Keys> usual_end_keys(const std::vector<Leaf>& leaves) {
  for (const Key& group : core::usual_groups()) {
    if (has_key(leaves, group.child(core::kDoneName))) return std::nullopt;
    std::vector<size_t> found = flags_named(leaves, group, std::array{core::kDoneName});
    if (found.empty()) found = flags_named(leaves, group, kEveryEndNames);
    if (found.empty()) found = flags_named(leaves, group, kSomeEndsNames);
    Keys keys;
    for (const size_t leaf : found) keys.push_back(leaves[leaf].key);
    const Keys defaults{group.child(core::kTerminatedName), group.child(core::kTruncatedName)};
    const auto is_default = [&](const Key& key) { return std::ranges::count(defaults, key) > 0; };
    if (!std::ranges::all_of(keys, is_default)) return keys;
    if (has_key(leaves, defaults[0]) || has_key(leaves, defaults[1])) return std::nullopt;
  }
  return std::nullopt;
}

std::optional<size_t> usual_start_flag(const std::vector<Leaf>& leaves) {
  const std::vector<size_t> found = flags_named(leaves, {}, kStartNames);
  if (found.empty() || has_key(leaves, core::default_episode_key())) return std::nullopt;
  return found[0];
}

std::vector<int64_t> usual_starts(Source& source) {
  const std::vector<Leaf>& leaves = source.leaves();
  if (!source.has_rows() || has_key(leaves, core::default_episode_key())) return {};
  if (const std::optional<size_t> flag = usual_start_flag(leaves)) {
    std::vector<int64_t> starts;
    for_each_number(source, *flag, [&](int64_t row, double value) {
      if (row == 0 || std::abs(value) > 0) starts.push_back(row);
    });
    return starts;
  }
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].by_row || !has_one_number_per_item(leaves[i])) continue;
    if (std::vector<int64_t> starts = starts_in_list(source, i); !starts.empty()) return starts;
  }
  return {};
}

std::optional<size_t> usual_label(const std::vector<Leaf>& leaves, std::string_view format) {
  if (!is_among(kFormatsWithLabels, format) || has_key(leaves, core::default_episode_key()))
    return std::nullopt;
  for (const size_t leaf : flags_named(leaves, {}, kLabelNames)) {
    if (core::can_cast(leaves[leaf].dtype, DType::int64)) return leaf;
  }
  return std::nullopt;
}

std::vector<int64_t> starts_of_labels(Source& source, size_t label) {
  const int64_t width = dtype_size(source.leaves()[label].dtype);
  std::vector<int64_t> starts;
  std::vector<uint64_t> numbers;  // as bits, since a double would not tell large ones apart
  source.scan_leaf(label, [&](size_t /*leaf*/, Positions rows, const Items& items) {
    for (int64_t i = 0; i < items.count; ++i) {
      uint64_t number = 0;
      std::memcpy(&number, items.data.get() + i * width, width);
      if (!numbers.empty() && number == numbers.back()) continue;
      numbers.push_back(number);
      starts.push_back(rows[i]);
    }
  });
  std::ranges::sort(numbers);
  if (std::ranges::adjacent_find(numbers) != numbers.end()) starts.clear();
  return starts;
}

std::string episode_hint(const std::vector<Leaf>& leaves) {
  if (const std::optional<Keys> keys = usual_end_keys(leaves)) {
    std::string hint = "; try --end-keys";
    for (const Key& key : *keys) hint += " " + format::printable(key.to_string());
    return hint;
  }
  if (const std::optional<size_t> flag = usual_start_flag(leaves)) {
    return fmt::format(
        "; {} marks first steps, which counts only in a file of loose arrays, such as a .npz",
        quote_key(leaves[*flag].key));
  }
  for (const Leaf& leaf : leaves) {
    if (!leaf.by_row) continue;
    const std::string name = words_of(leaf.key).back();
    if (is_end_name(name) && leaf.form != Leaf::Form::dense) {
      return fmt::format("; {} is no flag, because it is not true, false or a number in every row",
                         quote_key(leaf.key));
    }
    if (leaf.key.names.size() == 1 && is_among(kLabelNames, name) &&
        (leaf.form != Leaf::Form::dense || !core::can_cast(leaf.dtype, DType::int64))) {
      return fmt::format("; {} is {}, but only integers can name episodes", quote_key(leaf.key),
                         leaf.type_name());
    }
    if (is_end_name(name) && format::byte_size(DType::uint8, leaf.item_shape()) > 1) {
      return fmt::format(
          "; {} has several flags in each row, so if those are environments, write the arrays "
          "with extend_streams()",
          quote_key(leaf.key));
    }
  }
  return {};
}

}  // namespace tdstore::convert
