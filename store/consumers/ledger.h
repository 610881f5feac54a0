// What one name of consumers has taken and acknowledged.
#pragma once

#include <set>

#include "store/hiding/hiding.h"
#include "store/os/lock_file.h"
#include "store/ring/word_file.h"

namespace tdstore::core {

// A row has no stamp until it is first taken. Its stamp then has the flag once it is acknowledged,
// and until then the row's hold says who has it. Each member holds a kernel lock on a byte of the
// name's own, so its death shows.
//
// Thread-safe. Whoever changes anything holds the write mutex, except in the calls of a flush.
class Ledger {
 public:
  class Rows;
  using Member = uint32_t;  // zero for nobody

  // The bytes on disk. See spec/store.md.
  struct Header {
    Word position;       // every live row below it is acknowledged or hidden
    Word trusted_below;  // the position at the last flush, below which a recovery believes stamps
    Word first_id;       // the position with which the name began
    Word taken_to;       // no row from here on is held
    Word members_seen;
    Word skipped_rows;
    Word skipped_episodes;
    // What the member that last went to sleep had found. Each is zero for nothing.
    Word lacking_row;    // plus one: the oldest row that lacks a fill,
    Word lacking_table;  // and the late table that it lacks
    Word starved_at;     // plus one: the count of Signal::rows, if the take has no timeout
    Word starved_member;
    Word hurried_at;   // plus one: that count, when a stuck writer asked for a short batch
    Word last_member;  // that holds rows, and waits at the end for the others
  };
  struct Hold {
    Member member;
    uint32_t deliveries;
    int64_t due_ns;  // on the monotonic clock, or zero without a lease
  };

  Ledger(Ring& ring, Hiding& hiding, format::ConsumerName name);
  // Makes the files of a name that the manifest is about to have, or removes those of a dropped
  // one.
  static void create(Ring& ring, int64_t number);
  static void remove(const Home& home, int64_t number);

  const format::ConsumerName& name() const { return name_; }
  Header& header() { return header_.as<Header>(); }

  // A member lives until it leaves, or until this handle closes or dies.
  Member join();
  void leave(Member member);
  bool is_alive(Member member);
  int64_t count_members();

  void reserve(int64_t slots) {
    stamps_.file().reserve(slots);
    holds_.reserve(slots);
  }
  // Lets members look at the rows from `id` on again, durably. The caller holds every mutex.
  void rewind(int64_t id);

  void copy_counts_from(Ledger& source);  // into a store with the same ids

  // Throws CorruptError if a file is missing, short or damaged.
  void check_files();
  std::vector<std::string> paths();  // from the store's folder
  void for_each_file(const std::function<void(const os::File&)>& use);
  Stamps& stamps() { return stamps_; }

  void begin_flush() { position_before_flush_ = header().position.get(); }
  void end_flush();
  // Forgets every hold, and each acknowledgement that is unflushed or for which `is_in_doubt`.
  void repair(const Window& window, const std::function<bool(int64_t id)>& is_in_doubt);

 private:
  os::LockFile& locks();

  Ring& ring_;
  Hiding& hiding_;
  const format::ConsumerName name_;
  WordFile header_;
  Stamps stamps_;
  SlotFile holds_;
  int64_t position_before_flush_ = 0;  // guarded by the flush mutex

  std::mutex mutex_;  // guards these two
  std::optional<os::LockFile> locks_;
  std::set<Member> own_members_;  // a descriptor does not see its own locks
};

// The name's state of each row of a window. Without the write mutex, it is only a report.
class Ledger::Rows {
 public:
  Rows(Ledger& ledger, const Window& window);

  const Window& window() const { return window_; }
  int64_t position() const {
    return std::clamp(header_.position.get(), window_.tail, window_.head);
  }
  IdRange maybe_held() const {
    return {position(), std::min(header_.taken_to.get(), window_.head)};
  }

  bool is_acknowledged(int64_t id) const { return stamps_.has(id, true); }
  bool is_hidden(int64_t id) const { return hidden_.is_hidden(id); }
  bool is_done(int64_t id) const { return is_acknowledged(id) || is_hidden(id); }
  // All zeros for a row that is acknowledged or was never taken.
  Hold hold(int64_t id) const { return stamps_.has(id, false) ? holds_[slot_(id)] : Hold{}; }

  // The slots must be reserved for these. take() returns how often the row has now been delivered.
  int64_t take(int64_t id, Member member, int64_t due_ns) const;
  void renew(int64_t id, int64_t due_ns) const { holds_[slot_(id)].due_ns = due_ns; }
  void release(int64_t id, bool was_delivered) const;
  void acknowledge(int64_t id) const { stamps_.set(id, true); }
  // Moves the position past the rows that are done, and returns whether there were any.
  bool advance() const;

 private:
  Window window_;
  Header& header_;
  Stamps::Rows stamps_;
  Hiding::Reader hidden_;
  Hold* holds_;
  format::LiveSlots slot_;
};

}  // namespace tdstore::core
