#include "store/encoded/usage.h"

#include <array>
#include <cstring>

#include "store/os/racy_reads.h"

namespace tdstore::core {
namespace {

struct RowBytes {
  int64_t stored = 0;
  int64_t logical = 0;
};

// A shared piece counts for the row that stored it.
RowBytes bytes_of_row(const Selection::Leaf& leaf, const std::byte* rows, int64_t slot) {
  const format::Coding& coding = *leaf.coding;
  RowBytes bytes{.stored = leaf.column->row_bytes()};
  const os::RacyReads racy;
  for (int64_t piece = 0; piece < coding.pieces; ++piece) {
    const auto* reference = reinterpret_cast<const format::Reference*>(
        rows + (slot * coding.pieces + piece) * coding.reference_bytes());
    bytes.stored += reference->is_shared != 0 ? 0 : reference->size;
    bytes.logical +=
        coding.piece_bytes(reinterpret_cast<const int64_t*>(reference + 1)).value_or(0);
  }
  return bytes;
}

}  // namespace

// A large store is measured by runs of rows, spread evenly.
std::vector<Usage> usage_of(Ring& ring) {
  constexpr int64_t kRuns = 256;
  constexpr int64_t kRunRows = 1024;
  if (ring.table() == nullptr) return {};
  const std::shared_ptr<const Selection> all = ring.table_or_fail().with_late_keys();
  const Selection& table = *all;
  const Window window = ring.window();
  std::vector<Usage> keys;
  for (const Selection::Leaf& leaf : table.leaves) {
    const int64_t plain = window.size() * leaf.column->row_bytes();
    Usage& usage = keys.emplace_back(Usage{key_of(*table.schema, leaf.position), plain, plain});
    if (leaf.coding == nullptr || window.size() == 0) continue;
    const std::byte* rows = leaf.column->data(window.extent());
    RowBytes sum;
    int64_t seen = 0;
    for (int64_t run = 0; run < kRuns; ++run) {
      const int64_t first = window.tail + window.size() * run / kRuns;
      const int64_t stop =
          std::min(window.tail + window.size() * (run + 1) / kRuns, first + kRunRows);
      for (int64_t id = first; id < stop; ++id, ++seen) {
        const RowBytes row = bytes_of_row(leaf, rows, window.slot(id));
        sum = {sum.stored + row.stored, sum.logical + row.logical};
      }
    }
    const double scale = static_cast<double>(window.size()) / static_cast<double>(seen);
    usage.stored_bytes = static_cast<int64_t>(static_cast<double>(sum.stored) * scale);
    usage.logical_bytes = static_cast<int64_t>(static_cast<double>(sum.logical) * scale);
    usage.is_estimate = seen < window.size();
  }
  return keys;
}

int64_t rows_within(const WholeTable& table, const Window& window, IdRange ids, int64_t bytes) {
  std::vector<std::pair<const Selection::Leaf*, int64_t>> leaves;  // with the slots that each has
  for (const Selection::Leaf& leaf : table.leaves) {
    if (leaf.coding != nullptr && leaf.coding->rank > 0)
      leaves.emplace_back(&leaf, leaf.column->readable_slots(window.extent()));
  }
  if (leaves.empty()) return ids.size();
  int64_t id = ids.start;
  for (; id < ids.stop && bytes > 0; ++id) {
    for (const auto& [leaf, slots] : leaves) {
      if (id >= window.tail && window.slot(id) < slots)
        bytes -= bytes_of_row(*leaf, leaf->column->data(slots), window.slot(id)).logical;
    }
  }
  return id - ids.start;
}

}  // namespace tdstore::core
