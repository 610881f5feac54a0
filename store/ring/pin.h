// The pin behind which a snapshot copies. A write that would touch an uncopied row waits for it.
#pragma once

#include <algorithm>
#include <span>

#include "store/ring/locks.h"

namespace tdstore::core {

// There is one at a time, and it dies with its thread.
class Pin {
 public:
  explicit Pin(Session& session) : session_(session) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

  // Pins the live rows. Returns the write mutex, still held.
  Held take();

  IdRange ids() const { return ids_; }
  // Lets writers have the rows below `id`. False if the pin was broken, which only a write from the
  // pinning thread itself can do.
  bool advance(int64_t id);

 private:
  Session& session_;
  Held held_;
  IdRange ids_;
};

// The ids that no write may touch now. The caller holds the write mutex.
inline IdRange pinned_ids(const LiveState& live) {
  return {live.pin_next.load(), live.pin_end.load()};
}

inline bool is_any_pinned(std::span<const int64_t> ids, IdRange pinned) {
  return std::ranges::any_of(ids,
                             [&](int64_t id) { return id >= pinned.start && id < pinned.stop; });
}

// Gives up `writers`, and returns once the pin has moved or gone.
void wait_for_pin(Session& session, Held writers);

}  // namespace tdstore::core
