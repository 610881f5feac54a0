// The part that keeps which rows are hidden.
#pragma once

#include <span>
#include <vector>

#include "store/ring/part.h"
#include "store/ring/reading.h"
#include "store/ring/stamps.h"

namespace tdstore::core {

// A row is hidden if its stamp has the flag set. Samplers and subsets learn of that through their
// Members. Thread-safe.
class Hiding : public Part {
 public:
  class Append;
  class Reader;

  explicit Hiding(Ring& ring) : ring_(ring), stamps_(ring, format::kHiddenFile) {}

  // False until a row is first hidden. To see every call of set() that a Reading's row log counts
  // as done, ask after that Reading has started.
  bool is_declared() const { return ring_.has(format::Feature::hiding); }

  // Hides or shows rows, and returns how many that changed. Evicted rows and -1 are skipped.
  // Throws OutOfRangeError.
  int64_t set(std::span<const int64_t> ids, bool is_hidden);
  // The hidden rows among `ids`, which are in the reading's window, in order. It leaves out those
  // that are no longer whole. `damaged` gets the ones that are hidden because of a damaged stamp.
  std::vector<int64_t> list(const Reading& reading, IdRange ids,
                            std::vector<int64_t>* damaged = nullptr);
  // Throws CorruptError if the stamps' file is missing or short.
  void check_file();

  bool has_changes(const Commit& last) const;
  void begin_flush();
  void sync(const Window& window);
  void end_flush(const Window& window);
  int64_t oldest_not_overwritten(const Window& window);
  void repair(const Window& window);
  bool has_lost_rows(const Window& window);
  void erase_lost_rows(const Window& window);
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);

 private:
  struct Shared {
    static constexpr Block kBlock = Block::hiding;
    ChangeCount changes;
  };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }

  Ring& ring_;
  Stamps stamps_;
  int64_t changes_before_flush_ = 0;  // guarded by the flush mutex
};

class Hiding::Append : public PartOfAppend {
 public:
  explicit Append(Hiding& hiding) : hiding_(hiding) {}

  void reserve(NewRows& added) {
    if (hiding_.is_declared()) hiding_.stamps_.file().reserve(added.window.extent());
  }

 private:
  Hiding& hiding_;
};

// Reads the stamps of a window's rows without a lock. An answer is right if its row is still whole
// afterwards.
class Hiding::Reader {
 public:
  Reader(Hiding& hiding, const Window& window) {
    if (hiding.is_declared()) rows_.emplace(hiding.stamps_, window);
  }

  // A damaged stamp hides its row, since leaving out a good row does less harm than drawing a bad
  // one.
  bool is_hidden(int64_t id) const { return rows_ && rows_->flag(id).value_or(true); }

 private:
  std::optional<Stamps::Rows> rows_;
};

}  // namespace tdstore::core
