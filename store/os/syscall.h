// What the wrappers in this folder share.
#pragma once

#include <cerrno>
#include <optional>
#include <string_view>

#include "store/os/faults.h"
#include "store/os/file.h"

namespace tdstore::os {

// Makes a system call through the seam, and again if a signal interrupts it.
template <class Function>
auto call(Call kind, std::string_view path, int descriptor, const Function& function)
    -> decltype(function()) {
  if (const int error = injected(kind, path, descriptor)) {
    errno = error;
    return -1;
  }
  for (;;) {
    const auto result = function();
    if (result != -1 || errno != EINTR) return result;
  }
}

// Throws IoError or NoSpaceError for errno: "cannot <action> '<path>': <reason>".
[[noreturn]] void fail_call(std::string_view action, std::string_view path, int64_t bytes = 0);

// For a descriptor that a library has opened.
void close_on_exec(int descriptor);

// statx. Empty if there is no such name.
std::optional<Status> status_at(int directory, const char* name, int flags,
                                const std::string& path);

}  // namespace tdstore::os
