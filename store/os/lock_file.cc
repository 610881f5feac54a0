#include "store/os/lock_file.h"

#include <fcntl.h>

#include <algorithm>

#include "store/os/process.h"
#include "store/os/syscall.h"

namespace tdstore::os {
namespace {

struct flock one_byte(int byte, int type) {
  struct flock range{};
  range.l_type = static_cast<int16_t>(type);
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  return range;
}

}  // namespace

LockFile::LockFile(const Directory& directory, const std::string& name, Open how)
    : fork_count_(fork_count) {
  const std::string path = directory.path_of(name);
  const int flags = O_CLOEXEC | O_NONBLOCK | (how == Open::read ? O_RDONLY : O_RDWR | O_NOFOLLOW) |
                    (how == Open::create ? O_CREAT : 0);
  const int descriptor = call(how == Open::create ? Call::create : Call::open, path, -1, [&] {
    const std::lock_guard no_fork(fork_mutex());
    const int opened = ::openat(directory.file().descriptor(), name.c_str(), flags, 0666);
    if (opened >= 0) close_on_fork(opened, true);
    return opened;
  });
  if (descriptor < 0) fail_call(how == Open::read ? "open" : "open for writing", path);
  file_ = File(descriptor, path);
}

LockFile::~LockFile() {
  if (fork_count_ != fork_count) {
    file_.release();  // closed at the fork, and the number may have been reused
    return;
  }
  // Closing alone would leave the locks with a child that has been forked but has not yet run.
  struct flock everything = one_byte(0, F_UNLCK);
  everything.l_len = 0;
  ::fcntl(file_.descriptor(), F_OFD_SETLK, &everything);
  const std::lock_guard no_fork(fork_mutex());
  close_on_fork(file_.descriptor(), false);
  file_ = File();
}

bool LockFile::note_unsupported() {
  if (errno != ENOLCK && errno != ENOSYS && errno != EOPNOTSUPP && errno != EINVAL)
    fail_call("lock", file_.path());
  works_ = false;
  return true;
}

bool LockFile::try_lock(int byte, Kind kind) {
  struct flock range = one_byte(byte, kind == Kind::shared ? F_RDLCK : F_WRLCK);
  if (call(Call::lock, file_.path(), -1,
           [&] { return ::fcntl(file_.descriptor(), F_OFD_SETLK, &range); }) == 0)
    return true;
  return errno != EAGAIN && errno != EACCES && note_unsupported();
}

void LockFile::unlock(int byte) const {
  struct flock range = one_byte(byte, F_UNLCK);
  ::fcntl(file_.descriptor(), F_OFD_SETLK, &range);
}

bool LockFile::is_held_by_others(int byte) {
  struct flock range = one_byte(byte, F_WRLCK);
  if (call(Call::lock, file_.path(), -1,
           [&] { return ::fcntl(file_.descriptor(), F_OFD_GETLK, &range); }) != 0)
    return !note_unsupported();
  return range.l_type != F_UNLCK;
}

// The kernel names any one lock in a range, so each answer splits the range in two.
std::vector<int> LockFile::bytes_held_by_others(int first, int stop) {
  std::vector<int> held;
  for (std::vector<std::pair<int, int>> unknown{{first, stop}}; !unknown.empty();) {
    const auto [low, high] = unknown.back();
    unknown.pop_back();
    if (low >= high) continue;
    struct flock range = one_byte(low, F_WRLCK);
    range.l_len = high - low;
    if (call(Call::lock, file_.path(), -1,
             [&] { return ::fcntl(file_.descriptor(), F_OFD_GETLK, &range); }) != 0 &&
        note_unsupported())
      return {};
    if (range.l_type == F_UNLCK || range.l_len != 1) continue;  // a longer one is not ours
    const int byte = held.emplace_back(static_cast<int>(range.l_start));
    unknown.insert(unknown.end(), {{low, byte}, {byte + 1, high}});
  }
  std::ranges::sort(held);
  return held;
}

}  // namespace tdstore::os
