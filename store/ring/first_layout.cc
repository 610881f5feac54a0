#include "store/ring/first_layout.h"

namespace tdstore::core {
namespace {

// This is released, so it never changes.
struct FirstLayout {
  Word epoch, stamp, layout;
  Word generation, sequence, dirty, closed_at_us, flushed_head, sync_failed, in_use;
  Word largest_priority, has_explicit_episodes, ends_marked;
  alignas(64) Word base;
  Word tail, head, claim_start, claim_stop;
  alignas(64) Word undo_origin;
  Word undo_done, undo_end;
  alignas(64) Word priority_log_begun;
  Word priority_log_done, priority_log_flushed;
  alignas(64) Word after_open_segment;
  Word open_segment_bytes, freed_below;
  alignas(64) os::RobustMutex write_mutex;
  int64_t reserved_slots, removed_below;
  uint32_t writers_seen;
  alignas(64) int64_t pin_next;
  int64_t pin_end;
  os::RobustMutex pin_mutex, flush_mutex;
  int64_t catalogued_head, first_unsynced_segment;
  uint64_t pid_namespace;
  int32_t first_writer_pid;
};
static_assert(sizeof(FirstLayout) <= offsetof(LiveState, generation));

}  // namespace

bool has_first_layout(const LiveState& file) {
  return file.layout.get() == LiveState::kFileBytes + offsetof(FirstLayout, first_writer_pid);
}

bool read_first_layout(const LiveState& file, LiveState& out) {
  if (!has_first_layout(file)) return false;
  const auto& old = reinterpret_cast<const FirstLayout&>(file);
  bool is_sound = true;
  // The words go to `first` and to those that follow it.
  const auto copy = [&](Word* first, std::initializer_list<const Word*> words) {
    for (const Word* word : words) {
      is_sound = is_sound && word->is_sound();
      (first++)->set(word->get());
    }
  };
  const auto block = [&](Block name) { return out.blocks[static_cast<size_t>(name)].data(); };
  // The words that only save work, such as how far the catalogue file reaches, start from zero.
  for (Word& word : out.words()) word.set(0);
  copy(&out.epoch, {&old.epoch, &old.stamp, &old.layout});
  copy(&out.generation, {&old.generation, &old.sequence, &old.dirty, &old.closed_at_us,
                         &old.flushed_head, &old.sync_failed, &old.in_use});
  copy(&out.base, {&old.base, &old.tail, &old.head, &old.claim_start, &old.claim_stop});
  copy(&out.undo_origin, {&old.undo_origin, &old.undo_done, &old.undo_end});
  copy(block(Block::encoded), {&old.after_open_segment, &old.open_segment_bytes, &old.freed_below});
  Word writers_seen{};
  writers_seen.set(old.writers_seen);
  copy(block(Block::episodes), {&old.has_explicit_episodes, &old.ends_marked, &writers_seen});
  copy(block(Block::priorities), {&old.largest_priority, &old.priority_log_begun,
                                  &old.priority_log_done, &old.priority_log_flushed});
  return is_sound;
}

}  // namespace tdstore::core
