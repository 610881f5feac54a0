#include "store/episodes/streams.h"

#include <algorithm>
#include <array>
#include <bit>
#include <ranges>

namespace tdstore::core {

namespace {

// The link of the row that comes `steps` consecutive rows after `first`. The step is the low bits
// of its word, so adding to the word is quicker than setting the field.
Link after_steps(const Link& first, int64_t first_id, int64_t steps) {
  using Words = std::array<int64_t, 3>;
  const auto words = std::bit_cast<Words>(first);
  return std::bit_cast<Link>(Words{words[0], first_id + steps - 1, words[2] + steps});
}

// Links consecutive rows of one episode from `first`, and returns the link of the row after them.
Link fill_run(const Link first, int64_t first_id, std::span<Link> out) {
  for (int64_t i = 1; i < std::ssize(out); ++i) out[i] = after_steps(first, first_id, i);
  out[0] = first;
  return after_steps(first, first_id, std::ssize(out));
}

}  // namespace

std::pair<Streams::Open::iterator, bool> Streams::open(const Name& name, const Link& first) {
  const auto found = open_.try_emplace(name, first);
  if (found.second && name.label != 0) labelled_.emplace(name.stream, name.label);
  return found;
}

Streams::Open::iterator Streams::close(Open::iterator episode) {
  if (episode->first.label != 0) labelled_.erase({episode->first.stream, episode->first.label});
  if (last_used_ == &*episode) last_used_ = nullptr;
  return open_.erase(episode);
}

inline Streams::Name Streams::name_of(const EpisodeRule& rule,
                                      std::span<const std::byte* const> columns,
                                      std::span<const int64_t> streams, int64_t row) {
  return {streams.empty() ? 0 : streams[streams.size() > 1 ? row : 0],
          rule.label_leaf ? rule.label_of(columns[*rule.label_leaf], row) : 0};
}

// The usual add: one more step of the episode that the last write went to, and not its last.
bool Streams::link_next_step(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                             const Placement& placement, int64_t id, Link& out) {
  if (last_used_ == nullptr || placement.kind != Placement::Kind::steps) return false;
  auto& [name, next] = *last_used_;
  if (name != name_of(rule, columns, placement.streams, 0) || next.step == format::kMaxStep ||
      rule.first_end(columns, 0, 1) == 0)
    return false;
  out = next;
  replaced_.emplace_back(name, next);
  next = after_steps(next, id, 1);
  return true;
}

void Streams::link(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                   const Placement& placement, int64_t first_id, std::span<Link> out) {
  replaced_.clear();
  if (out.size() != 1 || !link_next_step(rule, columns, placement, first_id, out[0]))
    link_any(rule, columns, placement, first_id, out);
}

void Streams::link_any(const EpisodeRule& rule, std::span<const std::byte* const> columns,
                       const Placement& placement, int64_t first_id, std::span<Link> out) {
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
  const bool names_vary = rule.label_leaf || streams.size() > 1;
  for (int64_t i = 0; i < count;) {
    const Name name = name_of(rule, columns, streams, i);
    int64_t stop = names_vary ? i + 1 : count;
    while (stop < count && name_of(rule, columns, streams, stop) == name) ++stop;
    const auto [episode, is_new] = open(name, first_link(first_id + i));
    replaced_.emplace_back(name, is_new ? std::nullopt : std::optional(episode->second));
    Link next = episode->second;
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
      close(episode);
    } else {
      episode->second = next;
      last_used_ = &*episode;
    }
  }
}

void Streams::unlink() {
  for (const auto& [name, link] : std::views::reverse(replaced_)) {
    if (link) {
      open(name, *link).first->second = *link;
    } else if (const auto episode = open_.find(name); episode != open_.end()) {
      close(episode);
    }
  }
  replaced_.clear();
}

std::vector<int64_t> Streams::end(int64_t stream) {
  std::vector<int64_t> last_rows;
  const auto end_one = [&](uint64_t label) {
    const auto episode = open_.find({stream, label});
    if (episode == open_.end()) return;
    last_rows.push_back(episode->second.previous);
    close(episode);
  };
  end_one(0);
  for (auto name = labelled_.lower_bound({stream, 0});
       name != labelled_.end() && name->first == stream;)
    end_one((name++)->second);
  return last_rows;
}

void Streams::forget_before(int64_t id) {
  for (auto episode = open_.begin(); episode != open_.end();)
    episode = episode->second.previous < id ? close(episode) : std::next(episode);
}

}  // namespace tdstore::core
