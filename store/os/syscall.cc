#include "store/os/syscall.h"

#include <fcntl.h>

#include <system_error>

#include "format/text.h"

namespace tdstore::os {

void fail_call(std::string_view action, std::string_view path, int64_t bytes) {
  const int code = errno;
  std::string message =
      fmt::format("cannot {} {}: {}", action, quote(path), std::generic_category().message(code));
  if (code != ENOSPC && code != EDQUOT) throw IoError(code, message);
  if (bytes > 0) message += fmt::format(" ({} more bytes needed)", bytes);
  throw NoSpaceError(code, message + "; free some space and try again");
}

void close_on_exec(int descriptor) { ::fcntl(descriptor, F_SETFD, FD_CLOEXEC); }

}  // namespace tdstore::os
