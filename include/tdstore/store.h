// Rows on disk, shared by every process that opens the same path.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/core/store.h"
#include "tdstore/subset_options.h"
#include "tdstore/tensordict.h"

namespace tdstore {

// Between LibTorch's dtypes and those of StoreOptions::dtypes. Both throw UnsupportedError for one
// that the other side lacks.
DType dtype_of(at::ScalarType type);
at::ScalarType scalar_type_of(DType dtype);

class Subset;  // in tdstore/subset.h

// Name the type, as in `get(ids, GetOptions{.keep_shape = true})`: GCC 12 takes bare braces for
// keys.
struct GetOptions {
  Keys keys{};
  bool keep_shape = false;  // makes the batch size the shape of the ids
  bool decode = true;       // false gives each frame of a JPEG key as the bytes of its file
};

// One key of a store's schema.
struct ColumnSpec {
  bool operator==(const ColumnSpec&) const = default;

  std::optional<at::ScalarType> dtype{};  // none for non-tensor values
  Shape shape{};                          // of one row, with -1 where it is ragged
};

// One handle on a store. Every method is thread-safe, and the handle survives fork. Reads take no
// lock and return whole rows; a write is whole or absent, even if its process is killed. Warnings
// go to LibTorch's handler. A handle can be moved, but not copied; what it returns outlives it.
//
// Rows have ids, which only count up, and positions, which count from the oldest live row (or from
// the newest, if negative).
class Store {
 public:
  // Keeps other writers out until it is destroyed, which must happen on the thread that took it.
  class Lock {
   public:
    Lock(Lock&&) noexcept = default;
    Lock& operator=(Lock&&) noexcept = default;

   private:
    friend class Store;
    explicit Lock(core::Store::Lock held) : held_(std::move(held)) {}
    core::Store::Lock held_;
  };

  // Tensors may be on any device, strided, or require gradients. The first write fixes the schema,
  // and one that does not fit it throws SchemaError and writes nothing.
  int64_t add(const TensorDict& row, const WriteOptions& options = {});
  IdRange extend(const TensorDict& batch, const WriteOptions& options = {});
  // The batch is [envs] or [envs, steps], and each environment is a stream, by default that of its
  // position. Steps are left out where the bool tensor `valid` is false.
  IdRange extend_streams(const TensorDict& batch, const std::optional<at::Tensor>& valid = {},
                         const WriteOptions& options = {});
  // One episode, apart from every stream. Returns its id. In a batch without a batch size, an entry
  // that has no dimensions, such as one number or one string, serves every step.
  int64_t add_episode(const TensorDict& batch, const EpisodeOptions& options = {});
  // Appends the rows that `source` has now, with their episodes, priorities and stored bytes. A
  // store without a schema takes the source's. Of a subset, each run of consecutive steps becomes
  // an episode. It writes a chunk at a time, so a kill leaves the first rows, and other writers'
  // rows may come in between. The result runs from the first new id to the last.
  IdRange extend_from(const Store& source, const ExtendFromOptions& options = {});
  IdRange extend_from(const Subset& source, const ExtendFromOptions& options = {});
  void end_episode(int64_t stream = 0) { engine_.end_episode(stream); }
  IdRange allocate(int64_t rows);  // of zeros, each an episode of its own
  // Overwrites some or all keys, atomically. `ids` may be the "index" of any sampler's batch,
  // slices included. The mask is false where a row had been evicted, or its id is -1. In a batch
  // without a batch size, a tensor that has no dimensions serves every row.
  at::Tensor update(const at::Tensor& ids, const TensorDict& batch);
  // The same by position: Python's store[10:20] = batch.
  void assign(int64_t position, const TensorDict& row);
  void assign(const Slice& positions, const TensorDict& batch);
  // A hidden row stays in size() and get(), but from now on no process finds it in a sample, a
  // subset or an export. These return how many rows changed. Evicted rows and -1 are skipped. A
  // kill may leave only some rows changed. Hiding the first row makes the store format 2.
  int64_t hide(const HideOptions& rows);
  int64_t hide(const at::Tensor& ids);  // of any shape
  int64_t unhide(const HideOptions& rows);
  int64_t unhide(const at::Tensor& ids);
  at::Tensor hidden_ids() const;  // in order
  // Late keys are added to a store that may be in use, and any handle may repeat the call.
  // `example` is one row of them. Reads return them only when they are named.
  void add_late_keys(const TensorDict& example, const LateKeyOptions& options = {});
  // Gives the rows all the keys of one add_late_keys call. The first fill of a row wins, so the
  // mask is false where a row was filled already, or has been evicted.
  at::Tensor fill(const at::Tensor& ids, const TensorDict& batch);
  // A mask of the rows that have this key.
  at::Tensor filled(const at::Tensor& ids, const Key& key) const;
  Keys late_keys() const { return engine_.late_keys(); }  // schema() leaves them out

  // Call it after all writers have stopped. It ends the open episodes, flushes, and lets consumers
  // run to their end. Appends then throw FinishedError until resume(). See tdstore/consumer.h.
  void finish() { engine_.finish(); }
  void resume() { engine_.resume(); }
  bool finished() const { return engine_.finished(); }
  std::vector<ConsumerStatus> consumers() const { return engine_.consumers(); }
  void drop_consumer(const std::string& name) { engine_.drop_consumer(name); }

  // All handles share the limit.
  std::optional<RateLimit> rate_limit() const { return engine_.rate_limit(); }
  void set_rate_limit(const std::optional<RateLimit>& limit) { engine_.set_rate_limit(limit); }
  // Whether an append or a sample would go on now, with no wait for a consumer or the rate limit.
  bool can_append(int64_t rows = 1) const { return engine_.can_append(rows); }
  bool can_sample() const { return engine_.can_sample(); }

  // Re-entrant. The default timeout is StoreOptions::lock_timeout.
  [[nodiscard]] Lock lock(std::optional<Seconds> timeout = {}) {
    return Lock(engine_.lock(timeout));
  }

  // Copies. `sample` draws uniformly, with replacement; `get` throws EvictedError for a lost row.
  TensorDict sample(int64_t batch_size, const SampleOptions& options = {}) const;
  TensorDict operator[](int64_t position) const;
  TensorDict operator[](const Slice& positions) const;
  TensorDict take(const at::Tensor& positions, const Keys& keys = {}) const;
  TensorDict get(const at::Tensor& ids, const Keys& keys = {}) const;
  // A template only so that `get(ids, {})` means the overload above.
  template <class = void>
  TensorDict get(const at::Tensor& ids, const GetOptions& options) const {
    return get_with(ids, options);
  }

  // Those that have live rows, oldest first. Without episodes these throw SchemaError.
  std::vector<Episode> episodes() const { return engine_.episodes(); }
  // The same without a list, for stores of millions. Episodes that begin after the call are left
  // out.
  EpisodeRange iter_episodes(bool reverse = false) const { return engine_.iter_episodes(reverse); }
  int64_t episode_count() const { return engine_.episode_count(); }
  TensorDict episode(int64_t id, const Keys& keys = {}) const;
  at::Tensor episode_ids(int64_t id) const;
  // The ids that are `offsets` steps away in the same episode, and a mask. The shapes broadcast.
  // Where the episode has no such live step, the id is the nearest step's and the mask is false.
  std::pair<at::Tensor, at::Tensor> shift(const at::Tensor& ids, const at::Tensor& offsets) const;
  // The id of each row's episode, and the row's step in it.
  std::pair<at::Tensor, at::Tensor> locate(const at::Tensor& ids) const;

  // A subset copies nothing, and follows appends, evictions and updates. See tdstore/subset.h.
  Subset subset(const SubsetOptions& options) const;
  // Deals whole episodes into subsets, whose sizes are about these fractions.
  std::vector<Subset> split(const std::vector<double>& fractions, uint64_t seed = 0) const;
  // For each key, a TensorDict of "count", "mean", "std", "min", "max" and the quantiles.
  TensorDict stats(const StatsOptions& options = {}) const;

  // For every process. `priority` has the shape of `ids`, or its leading dimensions, and may end in
  // ones. Evicted rows and -1 are skipped. NaN, infinite and negative values are refused.
  void update_priority(const at::Tensor& ids, const at::Tensor& priority);
  // By default of all rows. Throws EvictedError for a lost one.
  at::Tensor priorities(const std::optional<at::Tensor>& ids = {}) const;
  // What a new row gets by default: the largest priority seen, or else 1.
  float max_priority() const { return engine_.max_priority(); }

  // Zero-copy, locked, and valid after close. Later writes to these slots show through, and edits
  // stay private. A view cannot cross the ring's end; the segments are all rows, oldest first.
  TensorDict view(std::optional<int64_t> start = {}, std::optional<int64_t> stop = {},
                  const Keys& keys = {}) const;
  std::vector<TensorDict> segments(const Keys& keys = {}) const;

  // False on timeout.
  bool wait(const WaitOptions& options) const { return engine_.wait(options); }

  int64_t size() const { return engine_.size(); }
  IdRange ids() const { return engine_.ids(); }
  int64_t write_count() const { return engine_.write_count(); }           // also the next id
  std::optional<int64_t> capacity() const { return engine_.capacity(); }  // none if it grows
  // Ids are unique while this stays the same. Mode::replace and a recovery change it.
  int64_t generation() const { return engine_.generation(); }
  std::optional<std::map<Key, ColumnSpec>> schema() const;  // none until the first write
  std::vector<Usage> usage() const { return engine_.usage(); }
  const Path& path() const { return engine_.path(); }
  bool writable() const { return engine_.writable(); }
  bool closed() const { return engine_.closed(); }

  Attrs attrs() const { return engine_.attrs(); }
  // Durable on return. No value removes the attribute.
  void set_attr(const std::string& name, const std::optional<std::string>& json) {
    engine_.set_attr(name, json);
  }

  // Makes every handle's writes so far safe from power loss. A kill needs no flush.
  void flush();
  // Flushes and detaches. So does the destructor, but it cannot report a failure.
  void close();

  // Drops all rows; ids go on counting. Dropping the schema too needs the only handle.
  void clear(bool schema = false) { engine_.clear(schema); }
  // resize, add_key, drop_key and rename_key throw BusyError unless this is the only handle, and a
  // kill leaves the old store or the new one. Resizing rewrites the store, and shrinking keeps the
  // newest rows.
  void resize(std::optional<int64_t> capacity) { engine_.resize(capacity); }
  // These copy no other key's bytes, and the key may be a group. Every existing row gets `example`.
  void add_key(const Key& key, const Value& example);
  void drop_key(const Key& key);
  void rename_key(const Key& old_key, const Key& new_key) { engine_.rename_key(old_key, new_key); }

  // Copies one point in time to a store of its own, oldest first and with the same ids.
  RowReport snapshot(const Path& dest, const CopyOptions& options = {}) const {
    return engine_.snapshot(dest, options);
  }
  VerifyReport verify(const Progress& progress = {}) const { return engine_.verify(progress); }
  // Set if opening had to check the rows, after a power loss or in a copy of a store in use.
  std::optional<RowReport> recovery() const { return engine_.recovery(); }

 private:
  friend class Consumer;
  friend class Sampler;
  friend class Subset;
  friend Store open(const Path&, Mode, const StoreOptions&, const std::optional<TensorDict>&);
  friend Store temporary(const StoreOptions&, const std::optional<TensorDict>&, const Path&);
  explicit Store(core::Store engine);
  TensorDict get_with(const at::Tensor& ids, const GetOptions& options) const;
  void give_warnings() const;
  template <class Result>
  Result after_warnings(Result result) const;

  core::Store engine_;
};

// `example` is one row that fixes the schema, or is checked against it. It is not stored.
Store open(const Path& path, Mode mode = Mode::read, const StoreOptions& options = {},
           const std::optional<TensorDict>& example = {});

// A new store that other processes can share, is never synced, and goes when this handle closes.
// It is made under `dir`, by default the system's temporary folder.
Store temporary(const StoreOptions& options = {}, const std::optional<TensorDict>& example = {},
                const Path& dir = {});

// Like Store::verify, but also for a store too damaged to open.
inline VerifyReport verify(const Path& path, const Progress& progress = {}) {
  return core::verify(path, progress);
}

// Copies the whole rows of a damaged store to a new one, with new ids. The original is unchanged.
inline RowReport recover(const Path& path, const Path& dest, const CopyOptions& options = {}) {
  return core::recover(path, dest, options);
}

}  // namespace tdstore
