// Giving each row of a store to one worker, and queues between processes.
#pragma once

#include <iterator>
#include <optional>
#include <string>

#include "tdstore/core/consumer.h"
#include "tdstore/store.h"

namespace tdstore {

// A worker that takes rows from a store. Consumers that have the same name share the work, and are
// called its members. Each row goes to one member of each name, at least once. A name keeps its
// position across restarts, and a new one starts at the oldest live row. Writers wait rather than
// evict a row that a name has not acknowledged.
//
// A batch is acknowledged by asking for the next one, or by ack(). If this member dies, closes or
// is destroyed first, the rows go to another member.
//
// Thread-safe. In a forked child it is a new member. It does not keep its store open: after that
// closes, calls throw ClosedError.
class Consumer {
 public:
  // `for (const TensorDict& batch : consumer)` runs until take() gives nothing.
  class Iterator {
   public:
    using value_type = TensorDict;
    using difference_type = std::ptrdiff_t;

    const TensorDict& operator*() const { return *batch_; }
    Iterator& operator++() {
      batch_.reset();
      batch_ = owner_->take();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !batch_; }

   private:
    friend class Consumer;
    explicit Iterator(Consumer& owner) : owner_(&owner) { ++*this; }

    Consumer* owner_;
    std::optional<TensorDict> batch_;
  };

  // The handle must be able to write.
  Consumer(const Store& store, const std::string& name, int64_t batch_size,
           const ConsumerOptions& options = {})
      : engine_(store.engine_, name, batch_size, options) {}

  // Waits for a full batch, or gives a shorter one at the timeout or at the end. Gives nothing once
  // the store is finished and no row is left but those that this member holds. Throws EmptyError if
  // nothing came in time.
  std::optional<TensorDict> take(std::optional<Seconds> timeout = {});
  Iterator begin() { return Iterator(*this); }
  std::default_sentinel_t end() const { return {}; }

  // ack() marks rows as done, and release() gives them back to the name. Both take by default all
  // that this member holds, and return how many it still held.
  int64_t ack(const std::optional<at::Tensor>& ids = {});
  int64_t release(const std::optional<at::Tensor>& ids = {});
  // Releases its rows, and leaves the name. So does the destructor.
  void close() { engine_.close(); }

  // The rows, or with whole_episodes the episodes, that no member of the name was given.
  int64_t skipped() const { return engine_.skipped(); }

 private:
  friend class Prefetcher;

  core::Consumer engine_;
};

// A queue between processes, for items of one schema, which the first item fixes. An item outlives
// its producer. get() acknowledges it as it returns, so use a Consumer if the item must come again
// when its worker dies. Thread-safe, and it survives fork.
class Queue {
 public:
  explicit Queue(const QueueOptions& options = {}) : engine_(options) {}

  // An item may be std::nullopt, which is Python's None. Without a timeout these wait for good.
  // They throw FullError or EmptyError at the timeout.
  void put(const std::optional<TensorDict>& item, std::optional<Seconds> timeout = {});
  std::optional<TensorDict> get(std::optional<Seconds> timeout = {});
  void put_nowait(const std::optional<TensorDict>& item) { put(item, Seconds(0)); }
  std::optional<TensorDict> get_nowait() { return get(Seconds(0)); }

  int64_t qsize() const { return engine_.qsize(); }
  bool empty() const { return qsize() == 0; }
  bool full() const { return engine_.full(); }
  int64_t maxsize() const { return engine_.maxsize(); }
  const Path& path() const { return engine_.store().path(); }  // by which other processes open it

  // Makes put() throw FinishedError in every process, and get() too once the queue is empty.
  void shutdown() { engine_.shutdown(); }
  // The items stay for the other handles. The destructor closes too.
  void close() { engine_.close(); }

 private:
  core::Queue engine_;
};

}  // namespace tdstore
