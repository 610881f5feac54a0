#include "store/convert/loose_arrays.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "format/shape.h"
#include "store/convert/json_values.h"
#include "store/convert/reshape_tree.h"
#include "store/convert/supplied.h"
#include "store/convert/usual_names.h"
#include "store/tree/streamed.h"

namespace tdstore::convert {
namespace {

// Attributes are read and rewritten whole, so they must stay small.
constexpr int64_t kMostAttrElements = 10'000;
constexpr int64_t kMostAttrsBytes = 1 << 20;

struct Array {
  Leaf leaf;
  Role role;
  int64_t length() const { return leaf.shape[0]; }
};

// Those that can be read and have a first dimension.
std::vector<Array> arrays_in(const Node& root) {
  std::vector<Array> arrays;
  for_each_entry(root, [&](const Key& key, const Node& node) {
    if (Leaf leaf = leaf_of(key, node); !leaf.shape.empty())
      arrays.push_back({std::move(leaf), role_of(key)});
  });
  return arrays;
}

// The length that most of the data has.
std::optional<int64_t> steps_by_size(const Node& root) {
  std::map<int64_t, double> bytes;
  for (const Array& array : arrays_in(root))
    bytes[array.length()] +=
        static_cast<double>(format::byte_size(array.leaf.dtype, array.leaf.shape));
  if (bytes.empty()) return std::nullopt;
  return std::ranges::max_element(bytes, {}, &std::pair<const int64_t, double>::second)->first;
}

// A key and its "next" read the same rows, one apart. Going back in a compressed array would
// inflate it again from its start, so the two share the rows that were read last.
class SharedRows {
 public:
  SharedRows(Bytes data, int64_t row_bytes) : data_(std::move(data)), row_bytes_(row_bytes) {}

  // `shift` is 0 for the key itself, and 1 for its "next".
  void read(int64_t shift, int64_t offset, void* out, int64_t bytes) {
    const int64_t stop = offset + bytes + row_bytes_;
    if (offset < start_ || stop > start_ + std::ssize(held_)) {
      const int64_t dropped =
          offset < start_ ? std::ssize(held_) : std::min(offset - start_, std::ssize(held_));
      held_.erase(held_.begin(), held_.begin() + dropped);
      start_ = offset;
      const int64_t kept = std::ssize(held_);
      held_.resize(stop - start_);
      core::read_bytes(data_, start_ + kept, held_.data() + kept, std::ssize(held_) - kept);
    }
    std::memcpy(out, held_.data() + (offset - start_) + shift * row_bytes_, bytes);
  }

 private:
  Bytes data_;
  int64_t row_bytes_;
  int64_t start_ = 0;  // of `held_`, in `data_`
  std::vector<std::byte> held_;
};

// All items but the last, and all but the first.
std::array<Node, 2> before_and_after(const Node& array) {
  if (supplier_of(array) != nullptr)
    return {shifted(array, 0, array.shape[0] - 1), shifted(array, 1, array.shape[0] - 1)};
  std::array<Node, 2> halves{array, array};
  for (Node& half : halves) --half.shape[0];
  if (array.kind == Node::Kind::value_stack) {
    format::Json before = format::Json::parse(array.text);
    format::Json after = before;
    before.items.pop_back();
    after.items.erase(after.items.begin());
    halves[0].text = before.dump();
    halves[1].text = after.dump();
    return halves;
  }
  const int64_t row_bytes = format::byte_size(array.dtype, std::span(array.shape).subspan(1));
  if (array.data) {
    halves[1].data = {array.data, array.data.get() + row_bytes};
    return halves;
  }
  const auto rows = std::make_shared<SharedRows>(array.data, row_bytes);
  for (const int64_t shift : {0, 1}) {
    halves[shift].data = core::streamed([rows, shift](int64_t offset, void* out, int64_t bytes) {
      rows->read(shift, offset, out, bytes);
    });
  }
  return halves;
}

// "'a' [3], 'b' [] and 7 more"
std::string list_of(const std::vector<std::string>& items) {
  constexpr size_t kMostListed = 10;
  std::string text;
  for (size_t i = 0; i < std::min(items.size(), kMostListed); ++i)
    text.append(i > 0 ? ", " : "") += items[i];
  if (items.size() > kMostListed) text += fmt::format(" and {} more", items.size() - kMostListed);
  return text;
}

// None if the leaf is too large for an attribute.
std::optional<std::string> as_attr(Source& source, size_t index) {
  const Leaf& leaf = source.leaves()[index];
  double elements = 1;
  for (const int64_t size : leaf.shape) elements *= static_cast<double>(std::max<int64_t>(size, 1));
  const bool has_values = leaf.form == Leaf::Form::values ||
                          (leaf.form == Leaf::Form::dense && has_plain_values(leaf.dtype));
  if (!has_values || elements > kMostAttrElements) return std::nullopt;
  const Items items =
      source.read_leaf(index, RowList{.count = leaf.items()}.chunk(0, leaf.items()));
  ItemWriter writer(leaf, items, {.is_strict = false});
  std::string json;
  for (int64_t i = 0; i < items.count; ++i) writer.append_next(json += i > 0 ? "," : "");
  return leaf.shape.empty() ? json : fmt::format("[{}]", json);
}

// Whether to lose this entry would be to lose part of each step. An import must then refuse it.
bool is_part_of_steps(const Key& key, const Node& node, int64_t steps) {
  const int64_t length = node.shape.empty() ? -1 : node.shape[0];
  const Role role = role_of(key);
  return length == steps || ((role == Role::observation || role == Role::action) &&
                             (length > steps || leaf_of(key, node).form == Leaf::Form::opaque));
}

}  // namespace

bool is_loose(const Node& root) {
  return root.kind == Node::Kind::dict && root.shape.empty() &&
         std::ranges::all_of(root.children, [](const Node& child) {
           return !core::is_container(child) || is_loose(child);
         });
}

std::optional<int64_t> steps_by_name(const Node& root) {
  const std::vector<Array> arrays = arrays_in(root);
  std::optional<int64_t> longest;
  std::optional<int64_t> actions;
  for (const Array& array : arrays) {
    if (array.role != Role::none) longest = std::max(longest.value_or(0), array.length());
    if (array.role == Role::action) actions = std::max(actions.value_or(0), array.length());
  }
  if (!longest) return std::nullopt;
  const auto any_array = [&](int64_t length, const auto& passes) {
    return std::ranges::any_of(
        arrays, [&](const Array& array) { return array.length() == length && passes(array); });
  };
  const auto is_observation = [](const Array& array) { return array.role == Role::observation; };
  const auto is_of_a_step = [](const Array& array) { return array.role > Role::observation; };
  if (*longest > 1 && any_array(*longest - 1, is_of_a_step)) return *longest - 1;
  if (actions) return actions;
  // As with "states" and "controls". A single number, such as a frame rate, is no such evidence.
  const auto is_unnamed = [](const Array& array) {
    return array.role == Role::none && array.leaf.form == Leaf::Form::dense;
  };
  const bool has_one_more = *longest > 2 && any_array(*longest, is_observation) &&
                            !any_array(*longest, is_of_a_step) &&
                            any_array(*longest - 1, is_unnamed);
  return has_one_more ? *longest - 1 : *longest;
}

std::optional<int64_t> steps_of(const Node& root) {
  const std::optional<int64_t> steps = steps_by_name(root);
  return steps ? steps : steps_by_size(root);
}

std::optional<Key> next_of(const Key& key, const Keys& taken) {
  Key next = key;
  next.names.insert(next.names.begin(), "next");
  const auto collides = [&](const Key& other) {
    return other.contains(next) || next.contains(other);
  };
  if (key.names[0] == "next" || std::ranges::any_of(taken, collides)) return std::nullopt;
  return next;
}

void warn_of_guessed_next(const Keys& keys, std::string_view steps,
                          std::vector<std::string>& warnings) {
  std::vector<std::string> guessed;
  for (const Key& key : keys) {
    if (role_of(key) != Role::observation) guessed.push_back(quote(key.to_string()));
  }
  if (guessed.empty()) return;
  warnings.push_back(
      fmt::format("these arrays have one more item than {}, so each step's following item is put "
                  "under 'next': {}",
                  steps, list_of(guessed)));
}

void arrange_as_steps(core::Description& found) {
  const std::optional<int64_t> steps = steps_of(found.root);
  if (!steps) return;
  Keys keys;
  std::vector<std::pair<Key, Node>> entries;
  for_each_entry(found.root, [&](const Key& key, const Node& node) {
    keys.push_back(key);
    entries.emplace_back(key, node);
  });
  std::vector<std::pair<Key, Node>> added;
  Keys guessed;
  for (auto& [key, node] : entries) {
    const bool is_array = node.kind == Node::Kind::tensor || supplier_of(node) != nullptr ||
                          (node.kind == Node::Kind::value_stack && !node.is_pickled);
    if (!is_array || node.shape.empty() || node.shape[0] != *steps + 1 || *steps == 0) continue;
    std::optional<Key> next = next_of(key, keys);
    if (!next) continue;
    guessed.push_back(key);
    std::array<Node, 2> halves = before_and_after(node);
    node = std::move(halves[0]);
    added.emplace_back(std::move(*next), std::move(halves[1]));
  }
  warn_of_guessed_next(guessed, fmt::format("the {} steps", *steps), found.warnings);
  std::ranges::move(added, std::back_inserter(entries));
  found.root = format::parse_file("the source", [&] { return core::nest(std::move(entries)); });
  give_rows(found.root, *steps);
}

Leftovers leftovers_of(Source& source, const Keys& asked_for) {
  Leftovers left;
  if (!source.has_loose_arrays() || !source.has_rows()) return left;
  const Attrs taken = source.attrs();
  std::vector<std::string> kept;
  std::vector<std::string> dropped;
  int64_t bytes = 0;
  size_t next_leaf = 0;
  for_each_entry(source.layout(), [&](const Key& key, const Node& node) {
    if (node.kind == Node::Kind::dict) return;
    const size_t index = next_leaf++;
    const bool is_in_every_row = node.kind == Node::Kind::value && !node.is_pickled;
    if (source.leaves()[index].by_row || is_in_every_row ||
        is_part_of_steps(key, node, source.rows()) || std::ranges::count(asked_for, key) > 0)
      return;
    left.keys.push_back(key);
    const std::string name = key.to_string();
    std::optional<std::string> json;
    if (format::is_utf8(name) && !taken.contains(name)) json = as_attr(source, index);
    const bool fits = json && bytes + std::ssize(*json) <= kMostAttrsBytes;
    (fits ? kept : dropped).push_back(fmt::format("{} {}", quote(name), shape_text(node.shape)));
    if (!fits) return;
    bytes += std::ssize(*json);
    left.attrs[name] = std::move(*json);
  });
  const auto report = [&](const std::vector<std::string>& arrays, std::string_view fate) {
    if (arrays.empty()) return;
    left.warnings.push_back(
        fmt::format("these arrays do not have an item for each of the {} steps, and {}: {}",
                    source.rows(), fate, list_of(arrays)));
  };
  report(kept, "are kept in the store's attrs");
  report(dropped, "are left out, because they are large or cannot be read");
  return left;
}

}  // namespace tdstore::convert
