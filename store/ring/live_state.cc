#include "store/ring/live_state.h"

#include <algorithm>

#include "store/os/faults.h"

namespace tdstore::core {

bool LiveState::is_sound() {
  return layout.get() == kLiveLayout && epoch.is_sound() && stamp.is_sound() && layout.is_sound() &&
         std::ranges::all_of(words(), &Word::is_sound);
}

void LiveState::adopt(const format::Commit& commit) {
  undo_origin.set_before_writing(undo_end.get());
  flushed_head.set(commit.window.head);
  dirty.set(static_cast<int64_t>(commit.dirty != 0));
  os::step("adopt: before the sequence");
  sequence.set(commit.sequence);
}

void LiveState::reset_locks(uint64_t namespace_id) {
  for (os::RobustMutex* mutex : {&write_mutex, &pin_mutex, &edit_mutex, &flush_mutex})
    mutex->reset();
  reserved_slots = 0;
  pin_next = 0;
  pin_end = 0;
  undo_records = 0;
  pid_namespace = namespace_id;
}

}  // namespace tdstore::core
