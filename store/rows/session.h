// One handle's attachment to a store, within one process.
#pragma once

#include "store/consumers/consumers.h"
#include "store/encoded/encoded.h"
#include "store/episodes/episodes.h"
#include "store/hiding/hiding.h"
#include "store/late/late_keys.h"
#include "store/os/background.h"
#include "store/priorities/priorities.h"
#include "store/rate/rate.h"

namespace tdstore::core {

// What an append records beside the keys, and how long it may wait.
struct Marks {
  Placement placement{};
  const Link* links = nullptr;         // of rows that are copied from another store
  Renumbering* renumbering = nullptr;  // takes their place if the rows get new ids
  // None for the largest priority so far, one for all rows, or one for each.
  std::span<const float> priorities{};
  std::optional<Seconds> timeout{};  // for room, in place of the handle's
  // Runs once the rows are there, before any other writer or consumer can get at them.
  const std::function<void(IdRange)>* then = nullptr;
};

// What opening a store found wrong with it.
struct Findings {
  std::optional<RowReport> recovery{};
  std::vector<Problem> passed_over{};  // which would have stopped any open but a salvage
};

// A session composes the ring and the parts, and has the calls that involve all of them. A change
// to rows is atomic for readers, and whole or absent after a kill.
//
// lifecycle/ makes sessions. One is thread-safe once attached. A forked child must not use it, and
// attaches anew.
class Session {
 public:
  Session(Home home, std::shared_ptr<os::LockFile> commit_file);
  // For foreign data. `columns` has the mapped rows of each entry of the schema.
  Session(Home home, const Window& window, Schema schema, const std::vector<Bytes>& columns,
          const std::optional<format::CheckpointPriorities>& priorities);

  const Home& home() const { return ring_.home(); }
  Ring& ring() { return ring_; }
  Encoded& encoded() { return encoded_; }
  Episodes& episodes() { return episodes_; }
  Priorities& priorities() { return priorities_; }
  Hiding& hiding() { return hiding_; }
  LateKeys& late_keys() { return late_keys_; }
  bool has_late_keys() const { return late_keys_.is_declared(); }
  Consumers& consumers() { return consumers_; }
  Rate& rate() { return rate_; }
  // Makes one of the calls in ring/part.h on every part.
  template <class Call>
  void for_each_part(const Call& call) {
    call(encoded_);
    call(episodes_);
    call(priorities_);
    call(hiding_);
    call(late_keys_);
    call(consumers_);
    call(rate_);
  }

  Window window() { return ring_.window(); }
  Table* table() { return ring_.table(); }  // null until the schema is fixed
  Table& table_or_fail() { return ring_.table_or_fail(); }

  // Throws ArgumentError for a batch that is larger than the ring.
  void check_fits(int64_t count) const;
  IdRange append(const Rows& rows, const Marks& marks = {});
  // The result is false where a row has been evicted.
  std::vector<bool> update(const Rows& rows, const Ring::ChooseIds& choose);
  // Drops all rows, durably. The next row gets at least the id `next_id`.
  void clear(int64_t next_id = 0);
  // Store::finish, or Store::resume without `is_finished`.
  void set_finished(bool is_finished);
  // Throws CorruptError if a file of one of the declared features is missing or short.
  void check_feature_files();
  // Gives a new store what the rows of `source` do not bring with them.
  void copy_summary_from(Session& source);

  // Steps 2 and 3 of a Reading, for all kinds of keys. Returns false if the read must start again.
  // Throws NotFilledError.
  bool copy(const Reading& reading, const Selection& selection, std::span<const int64_t> ids,
            Batch& out, DecodedPieces* decoded = nullptr);

  void flush(FlushLock& lock);
  // Also clears the dirty mark. The caller is the last writer, and holds the write mutex.
  void flush_and_mark_clean(FlushLock& lock);
  void start_background_flushes();
  void stop_background_flushes() { flusher_.stop(); }

  // Gives the handle a state of its own, which is the commit record's. See RunTimeFile.
  void start_from(const Commit& commit);
  const Findings& findings() const { return findings_; }
  void set_findings(Findings findings) { findings_ = std::move(findings); }  // while opening

  uint64_t serial() const { return serial_; }  // unique in this process
  // Store::sample draws each batch from this seed and the batch's number.
  uint64_t random_seed() const { return random_seed_; }
  uint64_t next_batch_number() { return batches_drawn_.fetch_add(1, std::memory_order_relaxed); }

 private:
  static uint64_t new_serial();
  uint64_t new_random_seed() const;
  bool has_changes(const Commit& last);
  void make_durable(Commit& next);
  void commit(FlushLock& lock, const std::function<void(Commit& next)>& prepare);

  Ring ring_;
  Encoded encoded_{ring_};
  Episodes episodes_{ring_};
  Priorities priorities_{ring_};
  Hiding hiding_{ring_};
  LateKeys late_keys_{ring_};
  Consumers consumers_{ring_, hiding_};
  Rate rate_{ring_};

  Findings findings_;
  const uint64_t serial_ = new_serial();
  const uint64_t random_seed_ = new_random_seed();
  std::atomic<uint64_t> batches_drawn_{0};
  os::Background flusher_;  // last, so that its thread ends before the rest does
};

}  // namespace tdstore::core
