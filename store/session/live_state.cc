#include "store/session/live_state.h"

#include "store/os/faults.h"
#include "store/os/process.h"

namespace tdstore::core {

bool LiveState::is_sound() const {
  if (layout.get() != kLiveLayout) return false;
  for (const Word* word : {&epoch,
                           &stamp,
                           &layout,
                           &generation,
                           &sequence,
                           &dirty,
                           &closed_at_us,
                           &flushed_head,
                           &sync_failed,
                           &in_use,
                           &base,
                           &tail,
                           &head,
                           &claim_start,
                           &claim_stop,
                           &undo_origin,
                           &undo_done,
                           &undo_end,
                           &largest_priority,
                           &has_explicit_episodes,
                           &ends_marked,
                           &priority_log_begun,
                           &priority_log_done,
                           &priority_log_flushed,
                           &after_open_segment,
                           &open_segment_bytes,
                           &freed_below}) {
    if (!word->is_sound()) return false;
  }
  return true;
}

void LiveState::reset_to(const Commit& commit, uint64_t directory_id) {
  generation.set(commit.generation);
  closed_at_us.set(commit.directory_id == directory_id ? commit.time_us : 0);
  sync_failed.set(0);
  in_use.set(0);
  base.set(commit.window.base);
  tail.set(commit.window.tail);
  head.set(commit.window.head);
  undo_done.set(0);
  undo_end.set(0);
  largest_priority.set(std::bit_cast<uint32_t>(commit.largest_priority));
  has_explicit_episodes.set(static_cast<int64_t>(commit.has_explicit_episodes != 0));
  for (Word* counter :
       {&priority_log_begun, &priority_log_done, &priority_log_flushed, &ends_marked, &claim_start,
        &claim_stop, &after_open_segment, &open_segment_bytes, &freed_below})
    counter->set(0);
  writers_seen = static_cast<uint32_t>(os::entropy());
  catalogued_head = removed_below = first_unsynced_segment = 0;
  adopt(commit);
}

void LiveState::adopt(const Commit& commit) {
  undo_origin.set_before_writing(undo_end.get());
  flushed_head.set(commit.window.head);
  dirty.set(static_cast<int64_t>(commit.dirty != 0));
  os::step("adopt: before the sequence");
  sequence.set(commit.sequence);
}

void LiveState::reset_locks(uint64_t namespace_id) {
  write_mutex.reset();
  flush_mutex.reset();
  pin_mutex.reset();
  reserved_slots = 0;
  pin_next = 0;
  pin_end = 0;
  pid_namespace = namespace_id;
  first_writer_pid = 0;
}

}  // namespace tdstore::core
