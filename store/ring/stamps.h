// A file with one stamp for each slot, for a part that marks rows after they were appended.
#pragma once

#include <functional>

#include "format/stamp.h"
#include "store/ring/ring.h"
#include "store/ring/slot_file.h"

namespace tdstore::core {

// A stamp is set by one store, so no death leaves half of one. An append never clears a stamp,
// since the old one names another row. The file exists once its part's feature is declared.
//
// Thread-safe. Whoever changes a stamp holds the write mutex.
class Stamps {
 public:
  class Rows;

  // The file is under .tdstore/.
  Stamps(Ring& ring, std::string file_name);

  // Makes the file durably, with a slot for each live row, in place of any that is there.
  static void create(Ring& ring, const std::string& file_name) {
    SlotFile::create(ring, file_name, sizeof(uint64_t));
  }
  SlotFile& file() { return file_; }

  // The calls of a recovery, which ring/part.h describes.
  int64_t oldest_not_overwritten(const Window& window);
  bool has_lost_rows(const Window& window);
  void erase_lost_rows(const Window& window);

 private:
  std::span<uint64_t> words(int64_t most);

  Ring& ring_;
  SlotFile file_;
};

// The stamps of a window's rows. What it reads of a row is right if that row is whole afterwards.
class Stamps::Rows {
 public:
  // Throws CorruptError for a file that is missing or short. In a recovery or a salvage, the rows
  // that the file lacks have no stamp instead.
  Rows(Stamps& stamps, const Window& window);

  // Gives nothing if the slot's word is damaged. A row that has no stamp has no flag set.
  std::optional<bool> flag(int64_t id) const {
    const uint64_t found = word(id);
    if (found == format::kNoStamp) return false;
    const std::optional<format::Stamp> stamp = format::parse_stamp(found);
    return stamp ? std::optional(stamp->id == id && stamp->flag) : std::nullopt;
  }
  // Whether the row has a stamp of its own, with just this flag.
  bool has(int64_t id, bool flag) const { return word(id) == format::stamp_word({id, flag}); }
  void erase(int64_t id) const {
    __atomic_store_n(&words_[slot_(id)], format::kNoStamp, __ATOMIC_RELAXED);
  }

  // The slot must be reserved. Whoever reads the flag also sees what was written before it.
  void set(int64_t id, bool flag) const {
    __atomic_store_n(&words_[slot_(id)], format::stamp_word({id, flag}), __ATOMIC_RELEASE);
  }

 private:
  friend class Stamps;
  uint64_t word(int64_t id) const {
    const int64_t slot = slot_(id);
    return slot < std::ssize(words_) ? __atomic_load_n(&words_[slot], __ATOMIC_ACQUIRE)
                                     : format::kNoStamp;
  }

  std::span<uint64_t> words_;
  format::LiveSlots slot_;
};

}  // namespace tdstore::core
