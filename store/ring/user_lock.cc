// Store::lock(): the write and edit mutexes, held by the user.

#include "store/os/process.h"
#include "store/ring/ring.h"

namespace tdstore::core {
namespace {

// The kernel knows a held mutex by the address at which it was first taken. Another handle's lock
// can outlast that one, so a thread keeps every such mapping until it holds no lock at all.
struct ThreadLocks {
  std::vector<uint64_t> stores;  // the directory of each lock
  std::vector<Bytes> mappings;
  uint64_t fork_count = 0;
};

ThreadLocks& thread_locks() {
  thread_local ThreadLocks locks;
  // A forked child holds none of its parent's locks.
  if (std::exchange(locks.fork_count, os::fork_count) != os::fork_count) locks.stores.clear();
  return locks;
}

class UserLock {
 public:
  UserLock(uint64_t store, Bytes mapping, std::shared_ptr<void> kernel_locks, Held writers,
           Held edits)
      : store_(store),
        mapping_(std::move(mapping)),
        kernel_locks_(std::move(kernel_locks)),
        write_mutex_(writers.release()),
        edit_mutex_(edits.release()) {
    thread_locks().stores.push_back(store);
  }
  UserLock(const UserLock&) = delete;
  UserLock& operator=(const UserLock&) = delete;

  ~UserLock() {
    if (fork_count_ != os::fork_count) return;
    if (!write_mutex_->unlock()) {
      // On another thread it stays held, and the kernel can free it only if it stays mapped.
      new (std::nothrow) std::pair(mapping_, kernel_locks_);
      return;
    }
    edit_mutex_->unlock();
    ThreadLocks& locks = thread_locks();
    locks.stores.erase(std::ranges::find(locks.stores, store_));
    if (locks.stores.empty()) {
      locks.mappings.clear();
    } else if (std::ranges::find(locks.mappings, mapping_) == locks.mappings.end()) {
      locks.mappings.push_back(mapping_);
    }
  }

 private:
  uint64_t store_;
  Bytes mapping_;
  std::shared_ptr<void> kernel_locks_;  // so that no handle that opens thinks itself alone
  os::RobustMutex* write_mutex_;
  os::RobustMutex* edit_mutex_;
  uint64_t fork_count_ = os::fork_count;
};

}  // namespace

bool Ring::is_locked_by_this_thread() const {
  return std::ranges::count(thread_locks().stores, home_.directory_id) > 0;
}

std::shared_ptr<void> Ring::lock_for_user(Seconds timeout) {
  home_.check_writable();
  auto [writers, edits] = take_with_edits(live().write_mutex, timeout);
  make_ready(false);
  return std::make_shared<UserLock>(home_.directory_id, run_time_file_.mapping_,
                                    commit_file_.keep_locks(), std::move(writers),
                                    std::move(edits));
}

}  // namespace tdstore::core
