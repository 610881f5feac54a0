// The seam through which tests watch, fail and cut short every call that store/os/ makes.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace tdstore::os {

enum class Call : uint8_t {
  open,
  create,
  stat,
  list,
  read,
  write,
  allocate,
  map,
  sync,
  rename,
  remove,
  make_directory,
  lock,
  step,  // not a system call: a point between two stores to shared memory. It cannot fail.
};

// What decides whether two processes can share a live store.
struct Machine {
  std::string boot_id;
  uint64_t pid_namespace = 0;
};

class Faults {
 public:
  virtual ~Faults() = default;
  // Comes before the call, on its thread. `subject` is a path or a step's name, and `descriptor`
  // the open file or -1. A result other than 0 is the errno with which the call fails instead.
  virtual int before(Call call, std::string_view subject, int descriptor) = 0;
  virtual void disguise(Machine& /*machine*/) {}
  virtual bool pretend_network() { return false; }
};

inline std::atomic<Faults*> faults{nullptr};

inline int injected(Call call, std::string_view subject, int descriptor = -1) {
  Faults* hook = faults.load(std::memory_order_acquire);
  if (hook == nullptr) [[likely]]
    return 0;
  return hook->before(call, subject, descriptor);
}

inline void step(std::string_view name) { injected(Call::step, name); }

}  // namespace tdstore::os
