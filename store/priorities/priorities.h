// The part that keeps each row's raw priority, and the log through which samplers learn of changes.
#pragma once

#include <span>
#include <vector>

#include "format/row_marks.h"
#include "format/torchrl_checkpoint.h"
#include "store/ring/change_log.h"
#include "store/ring/part.h"
#include "store/ring/reading.h"

namespace tdstore::core {

// Throws ArgumentError for NaN, an infinite or a negative value, naming row `ids[i]`, or else `i`.
std::vector<float> checked_priorities(std::span<const double> given,
                                      std::span<const int64_t> ids = {});

// Thread-safe.
class Priorities : public Part {
 public:
  class Append;
  class Reader;

  // `saved` has the priorities of a TorchRL checkpoint that is opened in place.
  explicit Priorities(Ring& ring, std::optional<format::CheckpointPriorities> saved = {});

  // What a new row gets by default.
  float largest() const;
  // The caller of these two holds the write mutex.
  void raise_largest(float priority);
  void reset_largest();

  // Throws EvictedError or OutOfRangeError.
  std::vector<float> of(std::span<const int64_t> ids) const;
  // Oldest first, without the rows that were evicted meanwhile.
  std::vector<float> of_all_rows() const;
  // Each priority goes to an equal share of `ids`. Evicted rows and -1 are skipped.
  void update(std::span<const int64_t> ids, std::span<const double> priorities);

  // For a sampler that follows the changes. See ChangeLog.
  static ChangeLog::Cursor cursor(const Reading& reading);
  bool read_changes(ChangeLog::Cursor last, ChangeLog::Cursor next, std::vector<int64_t>& ids) {
    return log_.read(last, next, ids);
  }

  void start_from(const Commit& commit);
  bool has_changes(const Commit& last) const;
  void begin_flush();
  void record(Commit& next) const;
  void end_flush(const Window& window);
  void repair(const Window& window);
  // Carries over to a new store what its rows do not bring with them.
  void copy_from(const Priorities& source) { raise_largest(source.largest()); }
  // Puts the priorities of these rows in `out`, and returns the ids of those that are damaged. A
  // damaged or missing priority reads as the largest.
  std::vector<int64_t> check(const Reading& reading, IdRange ids, std::span<float> out) const;

 private:
  // ring/first_layout.cc fills these by position, so a new word goes last.
  struct Shared {
    static constexpr Block kBlock = Block::priorities;
    Word largest;  // the bits of a float
    ChangeLog::Positions log;
    Word log_flushed;
  };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }

  Ring& ring_;
  const std::optional<format::CheckpointPriorities> saved_;
  ChangeLog log_;
  int64_t log_done_before_flush_ = 0;  // guarded by the flush mutex
};

class Priorities::Append : public PartOfAppend {
 public:
  // `given` is empty for the largest priority so far, or has one for all rows or one for each.
  Append(Priorities& priorities, std::span<const float> given)
      : priorities_(priorities), given_(given) {}

  void write(const NewRows& added);

 private:
  Priorities& priorities_;
  std::span<const float> given_;
};

// Reads the priorities of a window's rows without a lock. A value is right if its row is still
// whole afterwards.
class Priorities::Reader {
 public:
  Reader(const Priorities& priorities, const Window& window);

  // None if the cell is damaged, or if a power loss took it.
  std::optional<float> stored(int64_t id) const {
    if (cells_ == nullptr) return saved_ ? saved_->of_row(slot_(id)) : largest_;
    return format::parse_priority_cell(id, __atomic_load_n(cell(id), __ATOMIC_RELAXED));
  }
  float at(int64_t id) const { return stored(id).value_or(largest_); }
  void prefetch(int64_t id) const { __builtin_prefetch(cell(id)); }

 private:
  friend class Priorities;
  uint64_t* cell(int64_t id) const { return cells_ + slot_(id); }

  const std::optional<format::CheckpointPriorities>& saved_;
  uint64_t* cells_ = nullptr;  // null in foreign data
  format::LiveSlots slot_;
  float largest_;
};

}  // namespace tdstore::core
