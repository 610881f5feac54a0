#include "store/episodes/streams.h"

#include <algorithm>
#include <ranges>

namespace tdstore::core {

void Streams::link(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                   const Placement& placement, int64_t first_id, std::span<Link> out) {
  replaced_.clear();
  const int64_t count = std::ssize(out);
  const auto first_link = [&](int64_t id) {
    return Link{id, kNoRow, 0, writer.value_or(0), 0, static_cast<uint64_t>(placement.lacks_start)};
  };
  const auto step_on = [](Link& link, int64_t id) {
    link.previous = id;
    ++link.step;
  };
  if (placement.kind != Placement::Kind::steps) {
    Link next = first_link(first_id);
    for (int64_t i = 0; i < count; ++i) {
      const bool is_apart = placement.kind == Placement::Kind::apart;
      out[i] = is_apart ? first_link(first_id + i) : next;
      out[i].is_last = static_cast<uint64_t>(is_apart || i + 1 == count);
      step_on(next, first_id + i);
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
  const auto is_end = [&](int64_t row) {
    return std::ranges::any_of(
        rule.end_flags, [&](const Flag& flag) { return flag.is_set(columns[flag.leaf], row); });
  };
  for (int64_t i = 0; i < count;) {
    const Name name = name_of(i);
    const auto [open, is_new] = open_.try_emplace(name, first_link(first_id + i));
    replaced_.emplace_back(name, is_new ? std::nullopt : std::optional(open->second));
    Link next = open->second;
    do {
      if (ends_unmatched && next.step == 0) {
        // Without flags no end is ever seen, so only the first episode is in doubt.
        next.lacks_start = static_cast<uint64_t>(*ends_unmatched == 0);
        ends_unmatched = rule.end_flags.empty() ? 1 : std::max<int64_t>(*ends_unmatched - 1, 0);
      }
      out[i] = next;
      if (is_end(i) || next.step == format::kMaxStep) {
        out[i].is_last = 1;
        if (ends_unmatched) ++*ends_unmatched;
        next = first_link(first_id + i + 1);
        next.lacks_start = 0;  // its start is this very end
      } else {
        step_on(next, first_id + i);
      }
    } while (++i < count && (!names_vary || name_of(i) == name));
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
