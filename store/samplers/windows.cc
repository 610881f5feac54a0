#include "store/samplers/windows.h"

#include <algorithm>
#include <map>

#include "store/memory/buffer_pool.h"
#include "store/samplers/layout.h"

namespace tdstore::core {
namespace {

// Each window by the position of its key, which the schema has.
std::map<int32_t, const KeyWindow*> by_position(std::span<const KeyWindow> windows,
                                                const Schema& schema) {
  std::map<Key, const KeyWindow*> by_key;
  for (const KeyWindow& window : windows) by_key[window.key] = &window;
  std::map<int32_t, const KeyWindow*> found;
  for (int32_t i = 1; i < std::ssize(schema); ++i) {
    if (const auto window = by_key.find(key_of(schema, i)); window != by_key.end())
      found[i] = window->second;
  }
  return found;
}

// Adds the entry that stands for entry `position` under the group of masks, with any groups above
// it. `copies` has the entries that were added earlier, by position.
int32_t add_mask_entry(Schema& schema, std::map<int32_t, int32_t>& copies, int32_t position) {
  if (const auto known = copies.find(position); known != copies.end()) return known->second;
  const int32_t parent = add_mask_entry(schema, copies, schema[position].parent);
  schema.push_back({.name = schema[position].name, .parent = parent, .is_group = true});
  return copies[position] = static_cast<int32_t>(schema.size() - 1);
}

}  // namespace

Windows::Windows(std::span<const KeyWindow> windows, const std::optional<std::string>& mask_key,
                 const std::shared_ptr<Schema>& schema, Selection& anchor_keys) {
  const std::map<int32_t, const KeyWindow*> placed = by_position(windows, *schema);
  const auto entries = static_cast<int32_t>(schema->size());
  std::map<int32_t, int32_t> mask_entries;
  if (mask_key) mask_entries[0] = add_group(*schema, *mask_key, "window_mask_key", {});
  std::map<std::vector<int64_t>, size_t> line_of_offsets;
  std::map<int32_t, size_t> line_of_entry;
  for (const auto& [position, window] : placed) {
    const auto [known, is_new] = line_of_offsets.try_emplace(window->offsets, lines_.size());
    if (is_new) lines_.push_back({.offsets = window->offsets, .keys = {.schema = schema}});
    const int64_t width = std::ssize(window->offsets);
    // In depth-first order, a subtree lasts while parents stay inside it.
    for (int32_t i = position; i == position || (i < entries && (*schema)[i].parent >= position);
         ++i) {
      (*schema)[i].shape.insert((*schema)[i].shape.begin(), width);
      line_of_entry[i] = known->second;
    }
    // The steps come before a row's own batch size, which the groups above can then not keep.
    for (int32_t i = position; i != 0;) (*schema)[i = (*schema)[i].parent].shape.clear();
    if (!mask_key) continue;
    const int32_t mask = add_mask_entry(*schema, mask_entries, position);
    Entry& entry = (*schema)[mask];
    entry = {entry.name, entry.parent, false, DType::boolean, {width}};
    lines_[known->second].masks.push_back(mask);
  }

  for (const Selection::Leaf& leaf : std::exchange(anchor_keys, {.schema = schema}).leaves) {
    const auto line = line_of_entry.find(leaf.position);
    (line == line_of_entry.end() ? anchor_keys : lines_[line->second].keys).add(leaf);
  }

  for (const Line& line : lines_)
    offsets_.insert(offsets_.end(), line.offsets.begin(), line.offsets.end());
  std::ranges::sort(offsets_);
  offsets_.erase(std::ranges::unique(offsets_).begin(), offsets_.end());
  const auto place_of = [&](int64_t offset) {
    return static_cast<int32_t>(std::ranges::lower_bound(offsets_, offset) - offsets_.begin());
  };
  anchor_place_ = place_of(0);
  double bytes = 0;
  for (Line& line : lines_) {
    for (const int64_t offset : line.offsets) line.places.push_back(place_of(offset));
    bytes +=
        static_cast<double>(line.keys.row_bytes + 16) * static_cast<double>(line.places.size());
  }
  item_bytes_ = static_cast<int64_t>(std::min<double>(bytes, format::kMaxTensorBytes));
}

void Windows::prefetch(const Trail& trail, int64_t id) const {
  if (gaps_.is_ready()) {
    constexpr int64_t kMostSteps = 512;
    const int64_t gap = std::min<int64_t>(trail.gap(), Gaps::kEdge);
    gaps_.prefetch(id, std::min(-lowest_offset(), kMostSteps) * gap,
                   std::min(highest_offset(), kMostSteps) * gap);
  } else {
    trail.prefetch_around(id, -lowest_offset(), highest_offset());
  }
}

// Fills the path from the anchor to one end, repeating the episode's edge if it meets that. Returns
// the last offset inside the episode, or nothing if a step is evicted or not yet written.
template <int kDirection>
std::optional<int64_t> Windows::walk(StepFinder& finder, int64_t id,
                                     std::span<int64_t> path) const {
  constexpr int64_t kMostHops = 64;
  Trail& trail = finder.trail();
  const int64_t tail = trail.window().tail;
  const int64_t stop = kDirection > 0 ? std::ssize(offsets_) : -1;
  const bool has_gaps = gaps_.is_ready();
  int64_t at = 0;
  for (int64_t i = anchor_place_ + kDirection; i != stop; i += kDirection) {
    const int64_t offset = offsets_[i];
    int gap = Gaps::kUnknown;
    for (const bool hops = has_gaps && (offset - at) * kDirection <= kMostHops;
         hops && at != offset; at += kDirection) {
      gap = kDirection > 0 ? gaps_.ahead(id) : gaps_.behind(id);
      if (gap == Gaps::kUnknown || gap == Gaps::kEdge || (kDirection < 0 && id - gap < tail)) break;
      id += int64_t{kDirection} * gap;
    }
    if (at != offset && gap != Gaps::kEdge) {
      const Reached reached = finder.nearest(id, offset - at);
      id = reached.id;
      at += reached.steps;
    }
    if (at != offset) {
      if (gap != Gaps::kEdge && !(kDirection > 0 ? trail.is_end(id) : trail.is_start(id)))
        return std::nullopt;
      for (; i != stop; i += kDirection) path[i] = id;
      break;
    }
    path[i] = id;
  }
  return at;
}

bool Windows::trace(StepFinder& finder, int64_t id, std::span<int64_t> path) {
  const int64_t count = std::ssize(offsets_);
  if (!gaps_.is_ready() &&
      finder.trail().are_consecutive(id + lowest_offset(), id + highest_offset())) {
    const int64_t* offsets = offsets_.data();
    for (int64_t i = 0; i < count; ++i) path[i] = id + offsets[i];
    path[count] = lowest_offset();
    path[count + 1] = highest_offset();
    path[count + 2] = path[0];
    return true;
  }
  path[anchor_place_] = id;
  const std::optional<int64_t> lowest = walk<-1>(finder, id, path);
  const std::optional<int64_t> highest = lowest ? walk<1>(finder, id, path) : std::nullopt;
  if (!highest) return false;
  path[count] = *lowest;
  path[count + 1] = *highest;
  path[count + 2] = std::ranges::min(path.first(count));  // a torn link may lead backwards
  if (path[count - 1] - path[0] != *highest - *lowest) gaps_.count_scattered_steps(count);
  return true;
}

void Windows::add_to(Plan& plan, std::span<const int64_t> paths, const Allocator& allocator) const {
  const int64_t count = plan.batch.rows;
  const int64_t size = path_size();
  for (int64_t i = 0; i < count; ++i) plan.oldest[i] = paths[(i + 1) * size - 1];
  for (const Line& line : lines_) {
    const int64_t width = std::ssize(line.places);
    const int32_t* places = line.places.data();
    std::vector<int64_t> ids(count * width);
    for (int64_t i = 0; i < count; ++i) {
      const int64_t* path = paths.data() + i * size;
      int64_t* out = ids.data() + i * width;
      for (int64_t step = 0; step < width; ++step) out[step] = path[places[step]];
    }
    plan.lines.push_back({&line.keys, std::move(ids)});

    for (const int32_t position : line.masks) {
      plan.batch.columns[position] = allocate_with(allocator, count * width);
      bool* mask = reinterpret_cast<bool*>(plan.batch.columns[position].get());
      std::fill_n(mask, count * width, true);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t lowest = paths[(i + 1) * size - 3];
        const int64_t highest = paths[(i + 1) * size - 2];
        if (lowest == lowest_offset() && highest == highest_offset()) continue;
        std::ranges::transform(line.offsets, mask + i * width, [&](int64_t offset) {
          return offset >= lowest && offset <= highest;
        });
      }
    }
  }
}

}  // namespace tdstore::core
