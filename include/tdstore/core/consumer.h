// The engine's consumers and queues. tdstore::Consumer, tdstore::Queue and the Python package wrap
// them, and tdstore/consumer.h describes them.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <atomic>

#include "tdstore/consumer_options.h"
#include "tdstore/core/store.h"

namespace tdstore::core {

struct TakeOptions {
  std::optional<Seconds> timeout{};
  // For a take that runs ahead of its caller: it acknowledges nothing, and gives no batch once this
  // is set. Nothing can acknowledge its rows until hand_over().
  const std::atomic<bool>* ahead_until = nullptr;
  Allocator allocator{};
};

struct Taken {
  Batch batch;
  std::vector<int64_t> ids;  // even if the batch has no index
};

// Thread-safe. In a forked child it is a new member, which holds no rows. It does not keep its
// store open: after that closes, calls throw ClosedError.
class Consumer {
 public:
  using Ids = std::optional<std::span<const int64_t>>;  // by default, all that this member holds

  Consumer(const Store& store, const std::string& name, int64_t batch_size,
           const ConsumerOptions& options = {});
  Consumer(Consumer&&) noexcept;
  Consumer& operator=(Consumer&&) noexcept;
  ~Consumer();  // closes

  // Gives nothing at the end. Throws EmptyError if no row came in time.
  std::optional<Taken> take(const TakeOptions& options = {});
  // Both return how many of the rows this member still held.
  int64_t ack(Ids ids = {});
  int64_t release(Ids ids = {});
  // The caller has now got these rows that were taken ahead, or else will never get these rows.
  void hand_over(std::span<const int64_t> ids);
  void put_back(std::span<const int64_t> ids);  // does nothing once the store or this is closed
  void close();                                 // releases its rows. Closing again does nothing

  int64_t skipped() const;
  const ConsumerOptions& options() const;
  std::vector<std::string> take_warnings() const;  // the store's

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

// Thread-safe, and it survives fork. An item is one row, or nothing.
class Queue {
 public:
  explicit Queue(const QueueOptions& options = {});
  Queue(Queue&&) noexcept;
  Queue& operator=(Queue&&) noexcept;
  ~Queue();  // closes

  // Without a timeout these wait for good. They throw FullError, EmptyError and FinishedError.
  void put(std::optional<Fields> item, std::optional<Seconds> timeout = {});
  std::optional<Batch> get(std::optional<Seconds> timeout = {});

  int64_t qsize() const;
  int64_t maxsize() const;
  bool full() const;
  void shutdown();
  void close();
  const Store& store() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace tdstore::core
