#include "store/ring/stamps.h"

#include <algorithm>

#include "format/file_names.h"

namespace tdstore::core {
namespace {

constexpr int64_t kStampBytes = sizeof(uint64_t);

bool names_row_from(uint64_t word, int64_t id) {
  const std::optional<format::Stamp> stamp = format::parse_stamp(word);
  return stamp && stamp->id >= id;
}

}  // namespace

Stamps::Stamps(Ring& ring, const char* file_name)
    : ring_(ring),
      file_name_(file_name),
      column_home_{ring.home().path, &ring.home().root, ring.home().options.writable, ring.slots()},
      column_(column_home_, format::join(format::kStoreFolder, file_name), kStampBytes,
              {.keep_open = true}) {}

// This leaves the column unopened, because another handle replaces the file if the declaration
// fails after this.
void Stamps::create() {
  const Home& home = ring_.home();
  const int64_t bytes = ring_.window().extent() * kStampBytes;
  home.folder.remove(file_name_);
  home.require_space(static_cast<double>(bytes));
  const os::File file = home.folder.create_file(file_name_);
  if (bytes > 0) file.allocate(0, bytes);
  if (home.is_durable()) file.sync();
}

void Stamps::allocate(int64_t slots) {
  const int64_t lacking = slots - column_.slots_on_disk();
  if (lacking > 0) ring_.home().require_space(static_cast<double>(lacking * kStampBytes));
  column_.reserve(reserved_, slots, false);
  reserved_ = slots;
}

void Stamps::reserve_more(int64_t slots) {
  constexpr int64_t kLeastAhead = 1 << 10;
  constexpr int64_t kMostAhead = 1 << 18;
  os::before_long_work();
  check_file();  // first, since reserving would pad a short file with zeros
  try {
    allocate(std::min(slots + std::clamp(slots / 4, kLeastAhead, kMostAhead), ring_.slots()));
  } catch (const NoSpaceError&) {
    allocate(slots);
  }
}

// Up to `most` of those that the file has.
std::span<uint64_t> Stamps::words(int64_t most) {
  const int64_t slots = column_.readable_slots(most);
  if (slots <= 0) return {};
  return {reinterpret_cast<uint64_t*>(column_.data(slots)), static_cast<size_t>(slots)};
}

// A window from before a clear may reach past a file that was made after it.
Stamps::Rows::Rows(Stamps& stamps, const Window& window)
    : words_(stamps.words(window.extent())), slot_(window) {
  const Ring& ring = stamps.ring_;
  if (std::ssize(words_) < window.extent() && !ring.shows_own_recovery() &&
      !ring.home().options.salvage)
    stamps.check_file();
}

// A power loss or a copy can pair a row's old bytes with the stamp of the row that evicted it.
int64_t Stamps::oldest_not_overwritten(const Window& window) {
  const Rows rows(*this, window);
  for (int64_t id = window.head; id > window.tail; --id) {
    if (names_row_from(rows.word(id - 1), id)) return id;
  }
  return window.tail;
}

// A copy may have taken the file before it grew, or listed the folder before it was made.
void Stamps::repair(const Window& window) {
  const os::Directory& folder = ring_.home().folder;
  if (!folder.status(file_name_)) folder.create_file(file_name_);
  if (window.extent() > reserved_) allocate(window.extent());
  with_file([&](const os::File& file) { ring_.sync(file); });
  ring_.sync(folder);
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
  with_file([&](const os::File& file) { ring_.sync(file); });
}

}  // namespace tdstore::core
