#include "store/episodes/streams.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

namespace tdstore::core {

namespace {

// Links consecutive rows of one episode from `first`, and returns the link of the row after them.
// The step is the low bits of its word, so adding to the word is quicker than setting the field.
Link fill_run(const Link& first, int64_t first_id, std::span<Link> out) {
  using Words = std::array<int64_t, 3>;
  const auto words = std::bit_cast<Words>(first);
  const auto after = [&](int64_t steps) {
    return std::bit_cast<Link>(Words{words[0], first_id + steps - 1, words[2] + steps});
  };
  for (int64_t i = 1; i < std::ssize(out); ++i) out[i] = after(i);
  out[0] = first;
  return after(std::ssize(out));
}

}  // namespace

void Streams::link(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                   const Placement& placement, int64_t first_id, std::span<Link> out) {
  replaced_.clear();
  const int64_t count = std::ssize(out);
  const auto first_link = [&](int64_t id) {
    return Link{
        id, kNoRow, 0, writer_.value_or(0), 0, static_cast<uint64_t>(placement.lacks_start)};
  };
  if (placement.kind != Placement::Kind::steps) {
    const int64_t length = placement.kind == Placement::Kind::apart ? 1 : count;
    for (int64_t i = 0; i < count; i += length) {
      fill_run(first_link(first_id + i), first_id + i, out.subspan(i, length));
      out[i + length - 1].is_last = 1;
    }
    return;
  }

  const std::span<const int64_t> streams = placement.streams;
  const std::byte* labels = rule.label_leaf ? columns[*rule.label_leaf] : nullptr;
  const bool names_vary = labels != nullptr || streams.size() > 1;
  const auto name_of = [&](int64_t row) {
    return Name{streams.empty() ? 0 : streams[streams.size() > 1 ? row : 0],
                labels == nullptr ? 0 : rule.label_of(labels, row)};
  };
  for (int64_t i = 0; i < count;) {
    const Name name = name_of(i);
    int64_t stop = names_vary ? i + 1 : count;
    while (stop < count && name_of(stop) == name) ++stop;
    const auto [open, is_new] = open_.try_emplace(name, first_link(first_id + i));
    replaced_.emplace_back(name, is_new ? std::nullopt : std::optional(open->second));
    Link next = open->second;
    while (i < stop) {
      if (ends_unmatched_ && next.step == 0) {
        // Without flags no end is ever seen, so only the first episode is in doubt.
        next.lacks_start = static_cast<uint64_t>(*ends_unmatched_ == 0);
        ends_unmatched_ = rule.end_flags.empty() ? 1 : std::max<int64_t>(*ends_unmatched_ - 1, 0);
      }
      const int64_t end = rule.first_end(
          columns, i, std::min(stop, i + format::kMaxStep - static_cast<int64_t>(next.step)));
      const int64_t run = std::min(end + 1, stop) - i;
      next = fill_run(next, first_id + i, out.subspan(i, run));
      i += run;
      if (end == stop) break;
      out[end].is_last = 1;
      if (ends_unmatched_) ++*ends_unmatched_;
      next = first_link(first_id + i);
      next.lacks_start = 0;  // its start is this very end
    }
    if (next.step == 0) {
      open_.erase(open);
    } else {
      open->second = next;
    }
  }
}

void Streams::unlink() {
  for (const auto& [name, link] : std::views::reverse(replaced_)) {
    if (link) {
      open_[name] = *link;
    } else {
      open_.erase(name);
    }
  }
  replaced_.clear();
}

std::vector<int64_t> Streams::end(int64_t stream) {
  std::vector<int64_t> last_rows;
  std::erase_if(open_, [&](const auto& open) {
    if (open.first.stream == stream) last_rows.push_back(open.second.previous);
    return open.first.stream == stream;
  });
  return last_rows;
}

void Streams::forget_evicted(int64_t tail) {
  if (open_.size() < crowded_at_) return;
  std::erase_if(open_, [&](const auto& open) { return open.second.previous < tail; });
  crowded_at_ = std::max(crowded_at_, 2 * open_.size());
}

}  // namespace tdstore::core
