// Rows on disk, shared by every process that opens the same path.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tdstore/core/store.h"
#include "tdstore/tensordict.h"

namespace tdstore {

// One handle on a store. Every method is thread-safe, and the handle survives fork. Reads take no
// lock and return whole rows; a write is whole or absent, even if its process is killed. Warnings
// go to LibTorch's handler.
//
// Rows have ids, which only count up, and positions, which count from the oldest live row (or from
// the newest, if negative).
class Store {
 public:
  // Keeps other writers out until destroyed, which must happen on the thread that took it.
  using Lock = core::Store::Lock;

  explicit Store(core::Store engine);

  // Tensors may be on any device, strided, or require gradients. The first write fixes the schema,
  // and one that does not fit it throws SchemaError and writes nothing.
  int64_t add(const TensorDict& row, const WriteOptions& options = {});
  IdRange extend(const TensorDict& batch, const WriteOptions& options = {});
  // The batch is [envs] or [envs, steps], and each environment is a stream, by default that of its
  // position. Steps are left out where the bool tensor `valid` is false.
  IdRange extend_streams(const TensorDict& batch, const std::optional<at::Tensor>& valid = {},
                         const WriteOptions& options = {});
  // One episode, apart from every stream. Returns its id. It is not `complete` if steps are
  // missing.
  int64_t add_episode(const TensorDict& batch, const std::vector<double>& priority = {},
                      bool complete = true);
  void end_episode(int64_t stream = 0) { engine_.end_episode(stream); }
  IdRange allocate(int64_t rows);  // of zeros, each an episode of its own
  // Overwrites some or all keys, atomically. The mask is false where a row had been evicted.
  at::Tensor update(const at::Tensor& ids, const TensorDict& batch);
  void assign(int64_t position, const TensorDict& row);
  void assign(const Slice& positions, const TensorDict& batch);
  // Re-entrant. The default timeout is StoreOptions::lock_timeout.
  [[nodiscard]] Lock lock(std::optional<Seconds> timeout = {}) { return engine_.lock(timeout); }

  // Copies. `sample` draws uniformly, with replacement; `get` throws EvictedError for a lost row.
  TensorDict sample(int64_t batch_size, const SampleOptions& options = {}) const;
  TensorDict operator[](int64_t position) const;
  TensorDict operator[](const Slice& positions) const;
  TensorDict take(const at::Tensor& positions, const Keys& keys = {}) const;
  TensorDict get(const at::Tensor& ids, const Keys& keys = {}) const;

  // Those that have live rows, oldest first. Without episodes these throw SchemaError.
  std::vector<Episode> episodes() const { return engine_.episodes(); }
  TensorDict episode(int64_t id, const Keys& keys = {}) const;
  at::Tensor episode_ids(int64_t id) const;

  // For every process. `priority` has the shape of `ids`, or its leading dimensions, and may end in
  // ones. Evicted rows and -1 are skipped. NaN, infinite and negative values are refused.
  void update_priority(const at::Tensor& ids, const at::Tensor& priority);
  at::Tensor priorities(const at::Tensor& ids) const;
  // What a new row gets by default: the largest priority seen, or else 1.
  float max_priority() const { return engine_.max_priority(); }

  // Zero-copy, locked, and valid after close. Later writes to these slots show through, and edits
  // stay private. A view cannot cross the ring's end; the segments are all rows, oldest first.
  TensorDict view(int64_t start, int64_t stop, const Keys& keys = {}) const;
  std::vector<TensorDict> segments(const Keys& keys = {}) const;

  // False on timeout.
  bool wait(const WaitOptions& options) const { return engine_.wait(options); }

  int64_t size() const { return engine_.size(); }
  IdRange ids() const { return engine_.ids(); }
  int64_t write_count() const { return engine_.write_count(); }
  std::optional<int64_t> capacity() const { return engine_.capacity(); }
  int64_t generation() const { return engine_.generation(); }
  // Null until the first write.
  std::shared_ptr<const core::Schema> schema() const { return engine_.schema(); }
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
  void flush() { engine_.flush(); }
  // Flushes and detaches. So does the destructor, but it cannot report a failure.
  void close() { engine_.close(); }

  // Drops all rows; ids go on counting. Dropping the schema too needs the only handle.
  void clear(bool schema = false) { engine_.clear(schema); }
  // These rewrite the store, and throw BusyError unless this is the only handle. Shrinking keeps
  // the newest rows. Every existing row gets `example` under the new key.
  void resize(std::optional<int64_t> capacity) { engine_.resize(capacity); }
  void add_key(const Key& key, const at::Tensor& example);

  // Copies one point in time to a store of its own, oldest first and with the same ids.
  RowReport snapshot(const Path& destination, const CopyOptions& options = {}) const {
    return engine_.snapshot(destination, options);
  }
  VerifyReport verify(const Progress& progress = {}) const { return engine_.verify(progress); }
  // Set if opening had to check the rows, after a power loss or in a copy of a store in use.
  std::optional<RowReport> recovery() const { return engine_.recovery(); }

 private:
  friend class Sampler;
  template <class Result>
  Result after_warnings(Result result) const;

  core::Store engine_;
};

// `example` is one row that fixes the schema, or is checked against it. It is not stored.
Store open(const Path& path, Mode mode = Mode::read, const StoreOptions& options = {},
           const std::optional<TensorDict>& example = {});

// A new store that other processes can share, is never synced, and goes when this handle closes.
Store temporary(const StoreOptions& options = {}, const std::optional<TensorDict>& example = {});

// By path, for stores too damaged to open.
using core::recover;
using core::verify;

}  // namespace tdstore
