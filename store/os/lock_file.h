// Kernel locks on single bytes of a file, which die with their process.
#pragma once

#include <string>
#include <vector>

#include "store/os/directory.h"

namespace tdstore::os {

// Open-file-description locks, on a descriptor that is never mapped and that a forked child closes:
// either would keep the locks alive after this process. Two objects exclude each other even in one
// process. Where the filesystem has no locks, every lock is granted.
class LockFile {
 public:
  enum class Kind : uint8_t { shared, exclusive };
  enum class Open : uint8_t { read, write, create };

  // Exclusive locks need `write` or `create`. Throws IoError.
  LockFile(const Directory& directory, const std::string& name, Open how);
  LockFile(const LockFile&) = delete;
  LockFile& operator=(const LockFile&) = delete;
  ~LockFile();

  // Changes the kind of a lock that is already held, or leaves it as it was.
  bool try_lock(int byte, Kind kind);
  void unlock(int byte) const;
  bool is_held_by_others(int byte);
  // Those of the bytes [first, stop) that others hold, in order.
  std::vector<int> bytes_held_by_others(int first, int stop);
  // False once the filesystem has refused a lock as unsupported.
  bool works() const { return works_; }
  const File& file() const { return file_; }

 private:
  bool note_unsupported();

  File file_;
  uint64_t fork_count_;
  bool works_ = true;
};

}  // namespace tdstore::os
