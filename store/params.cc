// Weights are a store with a short ring, in which each row is a version.

#include "tdstore/core/params.h"

#include <algorithm>
#include <atomic>
#include <exception>

#include "format/file_names.h"
#include "store/arguments.h"
#include "store/handle.h"
#include "store/lifecycle/attach.h"
#include "store/rows/driver.h"
#include "store/tree/draft.h"
#include "tdstore/core/store.h"

namespace tdstore::core {
namespace {

// The newest version then outlasts the publish under way and the whole of the next one.
constexpr int64_t kVersionsKept = 3;
constexpr Seconds kLongestPublish{1};

// Opened at first use. It has no mutex, which a fork or an interpreter's lock could leave held.
class LateStore {
 public:
  LateStore() = default;
  LateStore(const LateStore&) = delete;
  LateStore& operator=(const LateStore&) = delete;
  ~LateStore() { delete get(); }

  Store* get() const { return store_.load(); }
  // Of threads that race, the first one's store is kept.
  Store& keep(Store opened) {
    auto own = std::make_unique<Store>(std::move(opened));
    Store* first = nullptr;
    return store_.compare_exchange_strong(first, own.get()) ? *own.release() : *first;
  }

 private:
  std::atomic<Store*> store_{nullptr};
};

std::vector<Weight> weights_of(Fields fields) {
  std::vector<Weight> weights;
  std::vector<Key> keys(fields.size());
  for (size_t i = 1; i < fields.size(); ++i) {
    const Field& field = fields[i];
    if (static_cast<size_t>(field.parent) >= i)
      fail<ArgumentError>("field {} does not follow a group that is its parent", i);
    keys[i] = keys[field.parent].child(field.name);
    if (field.kind == Field::Kind::group || field.kind == Field::Kind::plain_group) continue;
    if (field.kind != Field::Kind::tensor) {
      fail<SchemaError>("{} is {}, and weights are dense tensors; convert it or leave it out",
                        quote_key(keys[i]), field.what.empty() ? "not a tensor" : field.what);
    }
    weights.push_back({keys[i], field.dtype, {field.shape.begin(), field.shape.end()}});
  }
  if (weights.empty()) fail<SchemaError>("the model has no weights to publish");
  return weights;
}

// The place of each weight in the schema.
std::vector<int32_t> match_weights(std::span<const Weight> model, const WholeTable& table,
                                   const Path& path) {
  const Schema& schema = *table.schema;
  std::vector<int32_t> entries;
  std::vector<bool> is_given(schema.size());
  for (const Weight& weight : model) {
    std::optional<int32_t> at = 0;
    for (const std::string& name : weight.key.names) at = at ? table.find(*at, name) : at;
    if (!at || schema[*at].is_group) {
      fail<SchemaError>(
          "the model has {}, which the weights in {} lack; use the same model, or "
          "another path",
          quote_key(weight.key), quote(path.native()));
    }
    const Entry& entry = schema[*at];
    if (weight.dtype != entry.dtype || weight.shape != entry.shape) {
      fail<SchemaError>(
          "{} is {}{} in the model but {}{} in {}; use the same model, or another "
          "path",
          quote_key(weight.key), dtype_name(weight.dtype), shape_text(weight.shape),
          dtype_name(entry.dtype), shape_text(entry.shape), quote(path.native()));
    }
    if (is_given[*at]) fail<SchemaError>("{} is given twice", quote_key(weight.key));
    is_given[*at] = true;
    entries.push_back(*at);
  }
  for (const Selection::Leaf& leaf : table.leaves) {
    if (is_given[leaf.position]) continue;
    fail<SchemaError>(
        "the model lacks {}, which the weights in {} have; use the same model, or "
        "another path",
        quote_key(key_of(schema, leaf.position)), quote(path.native()));
  }
  return entries;
}

}  // namespace

struct Params::State {
  // A replay buffer at the wrong path must not be taken for weights.
  Store open(Mode mode) const {
    Store store =
        Store::open(path, mode,
                    {.capacity = is_store(path) ? std::nullopt : std::optional(kVersionsKept),
                     .flush_interval = std::nullopt});
    if (store.capacity() != kVersionsKept)
      fail<ArgumentError>("{} is a store of rows, not of weights; choose another path",
                          quote(path.native()));
    return store;
  }

  void check_open() const {
    if (is_closed) fail<ClosedError>("the weights at {} have been closed", quote(path.native()));
  }

  // Read-only, so that closing it flushes nothing. Null until the store exists.
  Store* reader() {
    check_open();
    if (Store* store = for_reading.get()) return store;
    // In this order, because a new store gets its meta.json after its own folder.
    const os::Directory folder = find_published(path);
    const bool has_data = folder && folder.status(format::kMetaFile);
    if (is_store(path)) return &for_reading.keep(open(Mode::read));
    if (has_data)
      fail<ArgumentError>("{} is a save, not published weights; load() reads it",
                          quote(path.native()));
    return nullptr;
  }

  Store& writer() {
    check_open();
    Store* store = for_writing.get();
    return store != nullptr ? *store : for_writing.keep(open(Mode::append));
  }

  // Fetch:
  //  1. Copy the newest row straight into `out`, and check that the ring has not come round to it.
  //  2. If it has, `out` is a mix and giving up would leave it so. Try again with publishers locked
  //     out, or without the lock if it cannot be had, and put off an interrupt until the end.
  int64_t copy_newest(Session& session, Batch& out) {
    const Selection& all = session.table()->whole();
    std::exception_ptr interrupt;
    for (Store::Lock lock;;) {
      const Reading reading(session.ring());
      if (reading.window().size() == 0)
        fail<EmptyError>("{} was cleared during the fetch; fetch again", quote(path.native()));
      const int64_t id = reading.window().head - 1;
      if (session.copy(reading, all, {&id, 1}, out) && reading.is_whole(id)) {
        if (interrupt) std::rethrow_exception(interrupt);
        return id + 1;
      }
      try {
        lock = writer().lock(kLongestPublish);
      } catch (const Error&) {
        lock = nullptr;
      } catch (const std::exception&) {
        interrupt = std::current_exception();
      }
    }
  }

  const Path path;
  LateStore for_reading{};
  LateStore for_writing{};
  std::atomic<bool> is_closed{false};
};

Params::Params(const Path& path) : state_(new State{os::resolve(path)}) {}
Params::Params(Params&&) noexcept = default;
Params& Params::operator=(Params&&) noexcept = default;
Params::~Params() = default;

int64_t Params::publish(Fields model) {
  const std::vector<Weight> weights = weights_of(model);
  Store& store = state_->writer();
  // A store would cast some dtypes. Under the lock, no other first publish can fix them meanwhile.
  const Store::Lock lock = store.schema() ? nullptr : store.lock();
  if (const Handle::Use session(*store.handle_); Table* table = session->table())
    match_weights(weights, table->whole(), path());
  return store.add(model) + 1;
}

std::optional<int64_t> Params::fetch(std::span<const Weight> model) const {
  if (!version()) return std::nullopt;
  const Handle::Use session(*state_->reader()->handle_);
  const WholeTable& table = session->table_or_fail().whole();
  const std::vector<int32_t> entries = match_weights(model, table, path());
  Batch out{table.schema, 1, std::vector<Bytes>(table.schema->size())};
  for (size_t i = 0; i < model.size(); ++i)
    out.columns[entries[i]] = Bytes(Bytes(), static_cast<std::byte*>(model[i].data));
  return state_->copy_newest(*session, out);
}

std::optional<Params::Copy> Params::load(std::span<const Weight> model) const {
  if (!version()) return std::nullopt;
  const Handle::Use session(*state_->reader()->handle_);
  const WholeTable& table = session->table_or_fail().whole();
  if (!model.empty()) match_weights(model, table, path());
  Copy copy{.row = allocate_batch(table, 1)};
  copy.version = state_->copy_newest(*session, copy.row);
  return copy;
}

bool Params::wait(int64_t newer_than, std::optional<Seconds> timeout) const {
  check_timeout(timeout, "timeout");
  const os::Deadline deadline(timeout);
  while (!version()) {
    if (!deadline.pause()) return false;
  }
  if (timeout) timeout = std::max(*timeout - deadline.elapsed(), Seconds(0));
  return state_->reader()->wait(
      {.write_count = std::min(newer_than, format::kMaxRows) + 1, .timeout = timeout});
}

std::optional<int64_t> Params::version() const {
  const Store* store = state_->reader();
  const IdRange ids = store != nullptr ? store->ids() : IdRange();
  return ids.size() > 0 ? std::optional(ids.stop) : std::nullopt;
}

const Path& Params::path() const { return state_->path; }

void Params::flush() {
  state_->check_open();
  if (Store* store = state_->for_writing.get()) store->flush();
}

void Params::close() {
  state_->is_closed = true;
  for (const LateStore* late : {&state_->for_reading, &state_->for_writing}) {
    if (Store* store = late->get()) store->close();
  }
}

}  // namespace tdstore::core
