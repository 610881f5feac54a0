#include "store/session/reserve.h"

#include <algorithm>

#include "store/os/pages.h"

namespace tdstore::core {
namespace {

// Reservations run a quarter ahead of the data, within these bounds.
constexpr int64_t kLeastAheadBytes = int64_t{64} << 10;
constexpr int64_t kMostAheadBytes = int64_t{32} << 20;
// Left free so that a store on a full disk can still write its meta.json files and close.
constexpr int64_t kSpareBytes = int64_t{128} << 10;

double bytes_lacking(const WholeTable& table, int64_t slots) {
  double bytes = 0;
  for (Column* column : table.columns) {
    bytes += static_cast<double>(std::max<int64_t>(slots - column->slots_on_disk(), 0)) *
             static_cast<double>(column->row_bytes());
  }
  return bytes;
}

}  // namespace

int64_t require_space(const Session& session, double needed) {
  const auto usable = static_cast<double>(std::max<int64_t>(
      session.root.free_bytes().value_or(format::kMaxTensorBytes) - kSpareBytes, 0));
  if (needed <= usable) return static_cast<int64_t>(usable - needed);
  throw NoSpaceError(ENOSPC, fmt::format("{} needs {:.0f} more bytes for this write, and its disk "
                                         "can spare {:.0f}; free some space and try again",
                                         quote(session.path.native()), needed, usable));
}

void reserve_more(Session& session, const WholeTable& table, int64_t slots) {
  os::before_long_work();
  const int64_t left = require_space(session, bytes_lacking(table, slots));
  int64_t row_bytes = 0;
  for (const Column* column : table.columns) row_bytes += column->row_bytes();
  const int64_t most_ahead = std::min(kMostAheadBytes, left / 2);
  const int64_t ahead =
      std::min(std::max(slots / 4, kLeastAheadBytes / row_bytes), most_ahead / row_bytes);
  int64_t& reserved = session.live().reserved_slots;
  const auto reserve_to = [&](int64_t end, bool generously) {
    for (Column* column : table.columns) column->reserve(reserved, end, generously);
    reserved = end;
  };
  try {
    reserve_to(std::min(slots + ahead, session.capacity),
               left / 2 > std::ssize(table.columns) * os::kHugePageBytes);
  } catch (const NoSpaceError&) {
    reserve_to(slots, false);  // a quota does not show in the free bytes
  }
}

}  // namespace tdstore::core
