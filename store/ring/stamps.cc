#include "store/ring/stamps.h"

#include <algorithm>

#include "format/file_names.h"

namespace tdstore::core {
namespace {

bool names_row_from(uint64_t word, int64_t id) {
  const std::optional<format::Stamp> stamp = format::parse_stamp(word);
  return stamp && stamp->id >= id;
}

}  // namespace

Stamps::Stamps(Ring& ring, std::string file_name)
    : ring_(ring), file_(ring, std::move(file_name), sizeof(uint64_t)) {}

// Up to `most` of those that the file has.
std::span<uint64_t> Stamps::words(int64_t most) {
  const int64_t slots = file_.column().readable_slots(most);
  if (slots <= 0) return {};
  return {reinterpret_cast<uint64_t*>(file_.column().data(slots)), static_cast<size_t>(slots)};
}

// A window from before a clear may reach past a file that was made after it.
Stamps::Rows::Rows(Stamps& stamps, const Window& window)
    : words_(stamps.words(window.extent())), slot_(window) {
  const Ring& ring = stamps.ring_;
  if (std::ssize(words_) < window.extent() && !ring.shows_own_recovery() &&
      !ring.home().options.salvage)
    stamps.file_.check();
}

// A power loss or a copy can pair a row's old bytes with the stamp of the row that evicted it.
int64_t Stamps::oldest_not_overwritten(const Window& window) {
  const Rows rows(*this, window);
  for (int64_t id = window.head; id > window.tail; --id) {
    if (names_row_from(rows.word(id - 1), id)) return id;
  }
  return window.tail;
}

bool Stamps::has_lost_rows(const Window& window) {
  return std::ranges::any_of(words(ring_.slots()),
                             [&](uint64_t word) { return names_row_from(word, window.head); });
}

void Stamps::erase_lost_rows(const Window& window) {
  for (uint64_t& word : words(ring_.slots())) {
    if (names_row_from(word, window.head))
      __atomic_store_n(&word, format::kNoStamp, __ATOMIC_RELAXED);
  }
  os::step("recovery: after erasing stamps");
  file_.sync();
}

}  // namespace tdstore::core
