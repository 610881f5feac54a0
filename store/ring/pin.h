// The pin behind which a snapshot copies. A write waits if it would change a row not yet copied.
#pragma once

#include "store/ring/ring.h"

namespace tdstore::core {

// A store has one pin at a time, and the pin dies with its thread.
class Pin {
 public:
  explicit Pin(Ring& ring) : ring_(ring) {}
  Pin(const Pin&) = delete;
  Pin& operator=(const Pin&) = delete;
  ~Pin();

  // Pins the live rows. Returns the write mutex, still held.
  Held take();

  IdRange ids() const { return ids_; }
  // Lets writers have the rows below `id`. Returns false if the pin was broken, which only a write
  // from the pinning thread itself can do.
  bool advance(int64_t id);

 private:
  Ring& ring_;
  Held held_;
  IdRange ids_;
};

}  // namespace tdstore::core
