// What a part is. A part adds one feature to the ring, such as episodes, and owns that feature's
// files, its caches and its block of the run-time file. Parts do not know of each other.
//
// The two structs here list the calls that every part answers. A part derives from them and hides
// the calls that it needs. Callers name the part's own type, so nothing is virtual, and a call that
// a part does not need costs nothing.
#pragma once

#include <functional>

#include "store/ring/ring.h"
#include "store/ring/word.h"

namespace tdstore::core {

// One append, as the ring shows it to the parts.
struct NewRows {
  IdRange ids() const { return {first_id, window.head}; }
  std::span<const std::byte* const> columns() const {
    return {rows->columns.data(), rows->columns.size()};
  }
  // Writes an item for each row to a part's column. `make` fills a span with those items.
  template <class Item, class Make>
  void write_items(Column& column, const Make& make) const {
    const int64_t count = ids().size();
    if (count == 1) {
      Item item;
      make(std::span<Item>(&item, 1));
      column.write_item(first_slot, item);
      return;
    }
    boost::container::small_vector<Item, 1024> items(count, boost::container::default_init);
    make(std::span<Item>(items.data(), count));
    column.write_round(first_slot, reinterpret_cast<const std::byte*>(items.data()), count);
  }

  const WholeTable& table;
  const Rows* rows;  // what the ring copies; reserve() may put others in their place
  int64_t first_id;
  int64_t first_slot;
  Window window;  // as it will be afterwards
  IdRange evicted;
};

// A part's share of one append, which has four phases. The first is the constructor: it prepares
// whatever it can without a lock. The other three run under the write mutex.
struct PartOfAppend {
  // Before `tail` moves. If this throws, no row has been lost.
  void reserve(NewRows& /*added*/) {}
  // Before `head` moves. No reader sees the rows yet.
  void write(const NewRows& /*added*/) {}
  // After `head` has moved. It must not throw.
  void tidy(const NewRows& /*added*/) {}
  // In place of tidy(), if a write has thrown: the part forgets the rows.
  void take_back() {}
};

// Says whether a part has changed its files since the last flush. It lies in the part's block.
class ChangeCount {
 public:
  // Call it before and after a change, under the write mutex. A flush that begins in between may
  // miss the change, so the next flush still finds one.
  void count() { count_.set_before_writing(count_.get() + 1); }
  int64_t now() const { return count_.get(); }
  bool are_unflushed() const { return count_.get() != flushed_.get(); }
  void mark_flushed(int64_t before_the_flush) { flushed_.set(before_the_flush); }

 private:
  Word count_;
  Word flushed_;
};

struct Part {
  // Sets the part's words, which are zero, from a commit record.
  void start_from(const Commit& /*commit*/) {}

  // A flush makes these calls in order, under the flush mutex.
  bool has_changes(const Commit& /*last*/) { return false; }
  void begin_flush() {}                        // before the flush notes the window
  void sync(const Window& /*window*/) {}       // after the columns are synced
  void record(Commit& /*next*/) {}             // before the commit record is written
  void end_flush(const Window& /*window*/) {}  // after it is durable

  // A recovery makes these calls in order. The first says which of the committed rows the part's
  // files show to have been evicted, though their keys may still verify.
  int64_t oldest_not_overwritten(const Window& committed) { return committed.tail; }
  // Brings the part's files into step with the rows that the recovery has kept.
  void repair(const Window& /*window*/) {}
  // Whether the part has marks for ids from the window's head on, which will be given out again.
  bool has_lost_rows(const Window& /*window*/) { return false; }
  void erase_lost_rows(const Window& /*window*/) {}  // durably, once the window is committed

  // Calls `rewrite` on each file that the part syncs itself, after a sync has failed.
  void mend_failed_sync(const std::function<void(const os::File&)>& /*rewrite*/) {}
};

}  // namespace tdstore::core
