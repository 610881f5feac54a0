// Open files and their mappings. Failures are IoError or NoSpaceError, naming the path.
#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "tdstore/core/tree.h"

namespace tdstore::os {

struct Status {
  int64_t size = 0;
  int64_t disk_bytes = 0;
  int64_t modified_us = 0;
  int64_t born_us = 0;  // zero if the filesystem does not say
  // Follows a rename, and differs in any copy. Where there is a birth time, it outlasts a reboot.
  uint64_t id = 0;
  uint64_t device = 0;
  uint64_t mount = 0;  // zero before Linux 5.8
  uint32_t permissions = 0;
  bool is_file = false;
  bool is_directory = false;
  bool is_deleted = false;  // it is open, and has no name any more
};

enum class Access : uint8_t {
  read,           // follows the file; writing crashes
  write,          // writes reach the file
  copy_on_write,  // writes stay in this mapping
};

// Owns a close-on-exec descriptor. Thread-safe.
class File {
 public:
  File() = default;
  File(int descriptor, std::string path) : descriptor_(descriptor), path_(std::move(path)) {}
  File(File&& other) noexcept { *this = std::move(other); }
  File& operator=(File&& other) noexcept;
  ~File();

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  void release() { descriptor_ = -1; }  // without closing it
  const std::string& path() const { return path_; }
  Status status() const;

  // Returns less than asked for only at the end of the file.
  int64_t read(int64_t offset, void* out, int64_t bytes) const;
  // Throws CorruptError for a file longer than `max_bytes`.
  std::string read_all(int64_t max_bytes) const;
  void write(int64_t offset, const void* data, int64_t bytes) const;

  // Gives the range disk blocks, so that a mapped write to it cannot raise SIGBUS. It lengthens the
  // file and keeps its bytes. The caller keeps other writers away from the file's end.
  void allocate(int64_t offset, int64_t bytes) const;
  // Advice that so many bytes will be written. The size stays, so that a file whose writes were
  // lost is short, and not zeros.
  void expect(int64_t bytes) const;
  // Gives the file's blocks back even if others have it mapped, who then read zeros. It does
  // nothing on a filesystem that cannot.
  void release_blocks() const;
  // Advice to drop the range's cached pages that are clean and mapped nowhere.
  void drop_cached(int64_t offset, int64_t bytes) const;

  // A lock that a forked child shares, unlike those of a LockFile. It lasts until the last copy of
  // this descriptor is closed. False if another open file's lock is in the way.
  bool try_lock_whole(bool is_exclusive) const;
  // Sets the modification time to now, if it can. Writes through a mapping often leave it alone.
  void touch() const;
  // Lets the disk work on many files before sync() waits for each.
  void start_sync() const;
  void sync() const;

  // The mapping outlives this object. It may run past the end of the file, where a touch raises
  // SIGBUS until the file grows. No bytes give a null pointer.
  core::Bytes map(Access access, int64_t offset, int64_t bytes) const;

 private:
  int descriptor_ = -1;
  std::string path_;
};

}  // namespace tdstore::os
