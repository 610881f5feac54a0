// core::Queue: a store with one name of consumers, whose members take one row at a time.
//
// An empty item is a row of zeros with the priority zero. Until the first real item has fixed the
// schema there can be no rows, so an attribute counts the empty items that come before it.
#include "format/text.h"
#include "store/arguments.h"
#include "store/handle.h"
#include "store/lifecycle/create.h"
#include "store/lifecycle/shared_folder.h"
#include "tdstore/core/consumer.h"

namespace tdstore::core {
namespace {

constexpr const char* kQueueName = "queue";
constexpr const char* kFirstEmptyItems = "first_empty_items";
constexpr int64_t kUsualMaxsize = 64;

int64_t count_in(const Attrs& attrs) {
  const auto found = attrs.find(kFirstEmptyItems);
  return found == attrs.end() ? 0 : std::strtoll(found->second.c_str(), nullptr, 10);
}

std::optional<Seconds> time_left(const os::Deadline& deadline, std::optional<Seconds> timeout) {
  return timeout ? std::optional(std::max(*timeout - deadline.elapsed(), Seconds(0))) : timeout;
}

}  // namespace

class Queue::Impl {
 public:
  explicit Impl(const QueueOptions& options)
      : folder_(options.path ? SharedFolder::find(os::resolve(*options.path).parent_path())
                             : SharedFolder::create()),
        store_(open(options)),
        consumer_(store_, kQueueName, 1,
                  {.auto_ack = false, .index_key = std::nullopt, .deliveries_key = std::nullopt}) {}

  Store& store() { return store_; }

  void put_empty_item(std::optional<Seconds> timeout) {
    const os::Deadline deadline(timeout);
    while (!store_.schema()) {
      if (change_first_empty_items(1)) return;
      if (!deadline.pause()) fail<FullError>("{} is full", quote(store_.path().native()));
    }
    const Handle::Use session(*store_.handle_);
    Rows zeros{.count = 1};
    zeros.columns.resize(session->table_or_fail().whole().leaves.size());
    const float mark = 0;
    session->append(zeros, {.placement = {Placement::Kind::apart},
                            .priorities = {&mark, 1},
                            .timeout = time_left(deadline, timeout)});
  }

  std::optional<Batch> get(std::optional<Seconds> timeout) {
    const os::Deadline deadline(timeout);
    while (!has_only_rows_) {
      // In this order, because no item is counted once there is a schema or the queue has ended.
      const bool is_count_final = store_.schema() != nullptr || store_.finished();
      if (count_in(store_.attrs()) > 0 && change_first_empty_items(-1)) return std::nullopt;
      if (is_count_final) break;
      if (!deadline.pause()) fail<EmptyError>("{} is empty", quote(store_.path().native()));
    }
    if (!has_only_rows_ && store_.schema()) has_only_rows_ = count_in(store_.attrs()) == 0;
    std::optional<Taken> taken = consumer_.take({.timeout = time_left(deadline, timeout)});
    if (!taken)
      fail<FinishedError>("{} has been shut down, and is empty", quote(store_.path().native()));
    try {
      const bool is_empty_item = store_.priorities(taken->ids)[0] == 0;
      consumer_.ack(taken->ids);
      return is_empty_item ? std::nullopt : std::optional(std::move(taken->batch));
    } catch (...) {
      consumer_.put_back(taken->ids);
      throw;
    }
  }

  int64_t size() const {
    int64_t items = has_only_rows_ ? 0 : count_in(store_.attrs());
    for (const ConsumerStatus& status : store_.consumers()) {
      if (status.name == kQueueName) items += status.waiting + status.held;
    }
    return items;
  }

  void close() {
    if (is_closed_.exchange(true)) return;
    consumer_.close();
    store_.close();
    if (folder_) folder_->leave();
  }

 private:
  Store open(const QueueOptions& options) const {
    if (options.maxsize && *options.maxsize < 1) {
      fail<ArgumentError>("maxsize must be at least 1, because a queue reuses its slots, but is {}",
                          *options.maxsize);
    }
    const Path path = options.path ? os::resolve(*options.path) : folder_->path() / kQueueName;
    create_store(
        path,
        {.manifest = {.temporary = folder_.has_value(), .end_keys = Keys(), .episode_key = Key()},
         .capacity = checked_capacity(options.maxsize.value_or(kUsualMaxsize)),
         .generation = new_generation(),
         .lock_timeout = StoreOptions().lock_timeout});
    Store found = Store::open(path, Mode::read_write, {.capacity = options.maxsize});
    // A queue gets its name before its first item.
    const bool has_items = found.schema() != nullptr;
    const std::vector<ConsumerStatus> names = found.consumers();
    if (!found.capacity() ||
        (has_items && std::ranges::count(names, kQueueName, &ConsumerStatus::name) == 0)) {
      fail<ArgumentError>(
          "{} is a store that is no queue; read it with a Consumer, or choose another path",
          quote(path.native()));
    }
    return found;
  }

  // Returns false if the count cannot change so.
  bool change_first_empty_items(int64_t change) {
    const Store::Lock lock = store_.lock();  // which keeps the schema from being fixed
    if (change > 0 && store_.finished())
      fail<FinishedError>("{} has been shut down", quote(store_.path().native()));
    const int64_t count = count_in(store_.attrs()) + change;
    if (change > 0 ? store_.schema() != nullptr || count > store_.capacity() : count < 0)
      return false;
    store_.set_attr(kFirstEmptyItems, std::to_string(count));
    return true;
  }

  std::optional<SharedFolder> folder_;
  Store store_;
  Consumer consumer_;
  std::atomic<bool> has_only_rows_{false};
  std::atomic<bool> is_closed_{false};
};

Queue::Queue(const QueueOptions& options) : impl_(std::make_unique<Impl>(options)) {}
Queue::Queue(Queue&&) noexcept = default;

Queue& Queue::operator=(Queue&& other) noexcept {
  const Queue closing(std::move(*this));
  impl_ = std::move(other.impl_);
  return *this;
}

Queue::~Queue() {
  try {
    if (impl_) close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): no item is lost
  }
}

void Queue::put(std::optional<Fields> item, std::optional<Seconds> timeout) {
  check_timeout(timeout, "timeout");
  if (!item) return impl_->put_empty_item(timeout);
  impl_->store().add(*item, {.timeout = timeout});
}

std::optional<Batch> Queue::get(std::optional<Seconds> timeout) {
  check_timeout(timeout, "timeout");
  return impl_->get(timeout);
}

int64_t Queue::qsize() const { return impl_->size(); }
int64_t Queue::maxsize() const { return store().capacity().value_or(0); }
bool Queue::full() const { return qsize() >= maxsize(); }
void Queue::shutdown() { impl_->store().finish(); }
void Queue::close() { impl_->close(); }
const Store& Queue::store() const { return impl_->store(); }

}  // namespace tdstore::core
