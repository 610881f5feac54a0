#include "store/os/robust_mutex.h"

#include <linux/futex.h>

#include "store/os/process.h"
#include "store/os/syscall.h"

namespace tdstore::os {

namespace {

// Sets the bit that makes an unlock, or the kernel when the owner dies, wake one sleeper. Returns
// the mutex's word, or zero if it has no owner. The kernel's robust futex ABI fixes these bits.
uint32_t ask_to_be_woken(pthread_mutex_t& mutex) {
  const std::atomic_ref word(reinterpret_cast<uint32_t&>(mutex.__data.__lock));
  uint32_t seen = word.load(std::memory_order_relaxed);
  while ((seen & FUTEX_TID_MASK) != 0) {
    if ((seen & FUTEX_WAITERS) != 0 ||
        word.compare_exchange_weak(seen, seen | FUTEX_WAITERS, std::memory_order_relaxed))
      return seen | FUTEX_WAITERS;
  }
  return 0;
}

}  // namespace

void RobustMutex::reset() {
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  pthread_mutex_init(&mutex_, &attributes);
  pthread_mutexattr_destroy(&attributes);
  holder_pid_ = 0;
}

bool RobustMutex::accept(int result) {
  if (result == EBUSY) return false;
  if (result == EOWNERDEAD) result = pthread_mutex_consistent(&mutex_);
  if (result != 0) {
    errno = result;
    fail_call("take a lock in", ".tdstore/live");
  }
  holder_pid_.store(process_id(), std::memory_order_relaxed);
  return true;
}

bool RobustMutex::try_lock() { return accept(pthread_mutex_trylock(&mutex_)); }

bool RobustMutex::lock(const Deadline& deadline) {
  // Most holders are copying a row or two, which takes less time than falling asleep.
  for (int spin = 0; spin < 64; ++spin) {
    if (try_lock()) return true;
  }
  // This sleeps on the mutex's futex itself, because before glibc 2.30 the only timed lock follows
  // the wall clock, which may jump back.
  do {
    const Seconds slice = deadline.next_slice();
    if (const uint32_t seen = ask_to_be_woken(mutex_); seen != 0)
      wait_for_change(&mutex_.__data.__lock, seen, slice);
    const bool is_taken = try_lock();
    ask_to_be_woken(mutex_);  // for the other sleepers, since an unlock clears the bit
    if (is_taken) return true;
  } while (!deadline.passed());
  return false;
}

bool RobustMutex::unlock() { return pthread_mutex_unlock(&mutex_) == 0; }

}  // namespace tdstore::os
