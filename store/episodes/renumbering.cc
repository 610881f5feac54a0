#include "store/episodes/renumbering.h"

#include "store/episodes/episodes.h"

namespace tdstore::core {

// The lock is on a descriptor of its own, so that even the target's handle sees it as another's.
Renumbering::Renumbering(Episodes& target, Episodes& source)
    : writer_lock_(target.ring_.home().folder, format::kCommitFile, os::LockFile::Open::read) {
  const EpisodeRule& rule = target.rule();
  const bool has_episodes = source.exist();
  if (!has_episodes && rule.is_given) rule_ = &rule;
  const Held writers = target.ring_.begin_write();
  if (has_episodes && !rule.is_given) target.shared().is_explicit.set(1);
  writer_ = target.new_writer_number();
  target.lock_writer_number(writer_lock_, writer_);
  streams_.set_writer(writer_);
}

void Renumbering::link(std::span<const std::byte* const> columns, int64_t first_id,
                       std::span<Link> out) {
  auto episode = open_.end();
  for (int64_t i = 0; i < std::ssize(out); ++i) {
    const auto& [old_id, old] = noted_[i];
    if (episode == open_.end() || episode->first != old.episode)
      episode = open_.try_emplace(old.episode).first;
    OpenEpisode& open = episode->second;
    if (old.step == 0 || old.previous != open.old_id)
      open.next = {first_id + i, kNoRow, 0, writer_, 0, old.step > 0 ? 1U : old.lacks_start};
    out[i] = open.next;
    out[i].is_last = old.is_last;
    open.old_id = old_id;
    open.next.previous = first_id + i;
    ++open.next.step;
    if (old.is_last != 0) open_.erase(std::exchange(episode, open_.end()));
  }
  noted_.clear();
  if (rule_ != nullptr) apply_rule(columns, first_id, out);
}

// Each unbroken run of the source's steps is written as a stream, which the rule then divides.
void Renumbering::apply_rule(std::span<const std::byte* const> columns, int64_t first_id,
                             std::span<Link> out) {
  std::vector<const std::byte*> from_row(columns.begin(), columns.end());
  for (int64_t first = 0, stop = 0; first < std::ssize(out); first = stop) {
    const Link start = out[first];
    while (stop < std::ssize(out) && out[stop].episode == start.episode) ++stop;
    const bool ends = out[stop - 1].is_last != 0;
    for (const Flag& flag : rule_->end_flags)
      from_row[flag.leaf] = columns[flag.leaf] + first * flag.row_bytes;
    if (const std::optional<size_t> leaf = rule_->label_leaf)
      from_row[*leaf] = columns[*leaf] + first * rule_->label_bytes;
    const int64_t stream = start.episode;
    streams_.link(
        *rule_, from_row,
        {.streams = {&stream, 1}, .lacks_start = start.step == 0 && start.lacks_start != 0},
        first_id + first, out.subspan(first, stop - first));
    if (!ends) continue;
    out[stop - 1].is_last = 1;
    streams_.end(stream);
  }
}

}  // namespace tdstore::core
