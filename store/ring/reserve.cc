// Disk blocks are reserved ahead of the writer.

#include <algorithm>

#include "store/os/pages.h"
#include "store/ring/ring.h"

namespace tdstore::core {
namespace {

// Reservations run a quarter ahead of the data, within these bounds.
constexpr int64_t kLeastAheadBytes = int64_t{64} << 10;
constexpr int64_t kMostAheadBytes = int64_t{32} << 20;
// Each column costs system calls, so with very many keys the bounds grow with their number.
constexpr int64_t kLeastAheadOfColumn = int64_t{4} << 10;
constexpr int64_t kMostAheadOfColumn = int64_t{32} << 10;

double bytes_lacking(const WholeTable& table, int64_t slots) {
  double bytes = 0;
  for (Column* column : table.columns) {
    bytes += static_cast<double>(std::max<int64_t>(slots - column->slots_on_disk(), 0)) *
             static_cast<double>(column->row_bytes());
  }
  return bytes;
}

}  // namespace

void Ring::reserve_more(const WholeTable& table, int64_t slots) {
  os::before_long_work();
  const int64_t left = home_.require_space(bytes_lacking(table, slots));
  int64_t row_bytes = 0;
  for (const Column* column : table.columns) row_bytes += column->row_bytes();
  const int64_t columns = std::ssize(table.columns);
  const int64_t least_ahead = std::max(kLeastAheadBytes, columns * kLeastAheadOfColumn);
  const int64_t most_ahead =
      std::min(std::max(kMostAheadBytes, columns * kMostAheadOfColumn), left / 2);
  const int64_t ahead =
      std::min(std::max(slots / 4, least_ahead / row_bytes), most_ahead / row_bytes);
  int64_t& reserved = live().reserved_slots;
  const auto reserve_to = [&](int64_t end, bool generously) {
    for (Column* column : table.columns) column->reserve(reserved, end, generously);
    reserved = end;
  };
  try {
    reserve_to(std::min(slots + ahead, capacity_), left / 2 > columns * os::kHugePageBytes);
  } catch (const NoSpaceError&) {
    reserve_to(slots, false);  // a quota does not show in the free bytes
  }
}

}  // namespace tdstore::core
