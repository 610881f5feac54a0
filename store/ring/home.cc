#include "store/ring/home.h"

#include <algorithm>

#include "format/limits.h"

namespace tdstore::core {

int64_t Home::require_space(double needed) const {
  // This much stays free, so that a store on a full disk can still write its meta.json and close.
  constexpr int64_t kSpareBytes = int64_t{128} << 10;
  const auto usable = static_cast<double>(
      std::max<int64_t>(root.free_bytes().value_or(format::kMaxTensorBytes) - kSpareBytes, 0));
  if (needed <= usable) return static_cast<int64_t>(usable - needed);
  throw NoSpaceError(ENOSPC, fmt::format("{} needs {:.0f} more bytes for this write, and its disk "
                                         "can spare {:.0f}; free some space and try again",
                                         name(), needed, usable));
}

void Home::fail_elsewhere(std::string_view where) const {
  fail<BusyError>(
      "{} is being written {}. Live sharing needs one machine, one PID namespace and a local "
      "filesystem; elsewhere, use one writing process and share its snapshots",
      name(), where);
}

void Home::fail_read_only() const {
  fail<ReadOnlyError>("{} is open read-only; {}", name(),
                      is_foreign() ? "snapshot() copies it to a store that can be written"
                                   : "open it with mode \"r+\" to write");
}

}  // namespace tdstore::core
