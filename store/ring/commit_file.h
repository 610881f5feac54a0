// .tdstore/commit: the record of the last flush, and the kernel locks that say who is attached.
#pragma once

#include <memory>

#include "format/commit_record.h"
#include "store/os/lock_file.h"
#include "store/ring/home.h"

namespace tdstore::core {

using format::Commit;
using format::Window;

// The bytes of the file that handles lock. Every release uses the same ones.
enum LockByte : uint8_t {
  kGateByte,     // exclusive, while a writable handle opens or closes
  kWritersByte,  // shared by the writable handles
  kHandlesByte,  // shared by all handles, and exclusive while the store is replaced
};

// Every handle also shares a byte that stands for its process, so that `tdstore info` can list it.
inline constexpr int kFirstProcessByte = 1024;
inline constexpr int kMostProcessIds = 1 << 22;  // Linux's PID_MAX_LIMIT
constexpr int process_byte(int pid, bool writable) {
  return kFirstProcessByte + 2 * pid + (writable ? 1 : 0);
}

// Every handle shares a byte that stands for its release's layout of the run-time file.
inline constexpr int kFirstLayoutByte = 1 << 29;
constexpr int layout_byte(int layout, bool writable) {
  return kFirstLayoutByte + 2 * layout + (writable ? 1 : 0);
}

// A handle that has appended holds this byte plus its writer number.
inline constexpr int kFirstWriterNumberByte = 1 << 30;

class CommitFile {
 public:
  // Foreign data has no commit file, and calls nothing here.
  CommitFile(const Home& home, std::shared_ptr<os::LockFile> file)
      : home_(home), file_(std::move(file)) {}

  // The newest valid record. Throws CorruptError if both of its copies are damaged.
  Commit read() const;
  // Numbers `next` as the following record, writes it durably, and returns it as written.
  Commit write(Commit next) const;
  // Makes durable a record whose writer may have died before it had synced both copies.
  void finish_writing(const Commit& commit) const;

  os::LockFile& locks() const { return *file_; }
  // Keeps the kernel locks alive for as long as the result lives, even after the handle closes.
  std::shared_ptr<void> keep_locks() const { return file_; }
  bool are_locks_kept() const { return file_.use_count() > 1; }

 private:
  std::optional<Commit> read_copy(int64_t offset) const;
  void write_both_copies(const Commit& commit) const;
  void sync() const;

  const Home& home_;
  std::shared_ptr<os::LockFile> file_;
};

}  // namespace tdstore::core
