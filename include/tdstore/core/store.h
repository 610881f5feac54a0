// The engine: a store as columns of bytes. tdstore::Store and the Python package wrap it.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tdstore/core/batch.h"
#include "tdstore/episode_range.h"
#include "tdstore/error.h"
#include "tdstore/options.h"
#include "tdstore/subset_options.h"

namespace tdstore::core {

class Handle;
class Subset;
struct GivenIds;
struct Located;  // these two are in core/steps.h
struct Shifted;

// One handle on a store. Every method is thread-safe, and the handle survives fork. Reads take no
// lock and return whole rows; a write is whole or absent, even if its process is killed.
//
// Rows have ids, which count up for the life of a generation, and positions, which count from the
// oldest live row (or from the newest, if negative).
class Store {
 public:
  // Keeps other writers out until destroyed, which must happen on the thread that took it.
  using Lock = std::shared_ptr<void>;

  // `example` is one row that fixes the schema, or is checked against it. It is not stored.
  static Store open(const Path& path, Mode mode = Mode::read, const StoreOptions& options = {},
                    Fields example = {});
  // A new store under `parent` (by default the system's temporary folder). It is never synced,
  // and closing this handle removes it.
  static Store temporary(const StoreOptions& options = {}, Fields example = {},
                         const Path& parent = {});

  Store(Store&&) noexcept;
  Store& operator=(Store&&) noexcept;
  ~Store();  // closes, but cannot report a failed flush

  int64_t add(Fields row, const WriteOptions& options = {});
  // With `lacks_start`, a stream that this write begins had earlier steps, which are lost.
  IdRange extend(Fields batch, const WriteOptions& options = {}, bool lacks_start = false);
  // The batch is [envs] or [envs, steps], and each environment is a stream, by default that of its
  // position. Steps are left out where the bool tensor `valid` is false.
  IdRange extend_streams(Fields batch, const Field* valid = nullptr,
                         const WriteOptions& options = {});
  // One episode, apart from every stream. Returns its id. It is not `complete` if steps are
  // missing. Here and in update(), one number or value with no dimensions serves every row.
  int64_t add_episode(Fields batch, std::span<const double> priority = {}, bool complete = true);
  // Appends the rows that `source` has now, with their episodes, priorities and stored bytes. It
  // writes a chunk at a time, so a kill leaves the first rows, and other writers' rows may come in
  // between. The result runs from the first new id to the last.
  IdRange extend_from(const Store& source, const ExtendFromOptions& options = {});
  // These take only some rows. Each run of consecutive steps becomes an episode. The ids ascend,
  // and a row is left out unless it meets `where` as it is copied.
  IdRange extend_from(const Subset& source, const ExtendFromOptions& options = {});
  IdRange extend_from(const Store& source, std::span<const int64_t> ids,
                      const ExtendFromOptions& options = {}, std::span<const Condition> where = {});
  void end_episode(int64_t stream = 0);
  IdRange allocate(int64_t rows);  // of zeros, each an episode of its own
  // Each priority goes to an equal share of `ids`. Evicted rows and -1 are skipped.
  void update_priority(std::span<const int64_t> ids, std::span<const double> priority);
  // What a row gets by default: the largest priority seen, or else 1.
  float max_priority() const;
  void raise_max_priority(double priority);
  // For one process at a time, whose successor must know whether its last append happened. After
  // claim(), claimed_ids() gives, in any process, this handle's next append, or no ids.
  void claim();
  IdRange claimed_ids() const;
  // Overwrites some or all keys, atomically. The result is false where a row was evicted.
  std::vector<bool> update(std::span<const int64_t> ids, Fields batch);
  void assign(int64_t position, Fields row);
  void assign(const Slice& positions, Fields batch);
  // A hidden row stays in size() and get(), but no sample, subset or export has it. Both return how
  // many rows changed. Evicted rows and -1 are skipped. A kill may leave only some rows changed.
  int64_t hide(const HideOptions& rows);
  int64_t unhide(const HideOptions& rows);
  std::vector<int64_t> hidden_ids() const;  // in order
  // Late keys. `example` is one row of them, and any handle may repeat the call. A fill gives all
  // the keys of one such call. Its result is true where it filled the row, since the first fill
  // wins.
  void add_late_keys(Fields example, const LateKeyOptions& options = {});
  std::vector<bool> fill(std::span<const int64_t> ids, Fields batch);
  // Whether each row has all these keys. An evicted row has none.
  std::vector<bool> filled(std::span<const int64_t> ids, const Keys& keys) const;
  Keys late_keys() const;
  std::shared_ptr<const Schema> schema_with_late_keys() const;  // null until the first write

  // Ends the open episodes, flushes, and wakes every waiter. Appends then throw FinishedError.
  void finish();
  void resume();
  bool finished() const;
  std::vector<ConsumerStatus> consumers() const;
  void drop_consumer(const std::string& name);

  std::optional<RateLimit> rate_limit() const;
  void set_rate_limit(const std::optional<RateLimit>& limit);
  // Whether the call would go on without waiting for a consumer or the rate limit.
  bool can_append(int64_t rows = 1) const;
  bool can_sample() const;
  // Counts rows that were sampled by other means against the rate limit, without waiting. A
  // negative number takes some back. Returns how many more the rows appended past `min_size` have
  // earned.
  double charge_samples(int64_t rows);

  // Re-entrant. The default timeout is StoreOptions::lock_timeout.
  [[nodiscard]] Lock lock(std::optional<Seconds> timeout = {});

  // Copies.
  Batch sample(int64_t rows, const SampleOptions& options = {}) const;  // uniform, with replacement
  Batch take(std::span<const int64_t> positions, const Keys& keys = {}) const;
  Batch slice(const Slice& positions, const Keys& keys = {}) const;
  Batch get(std::span<const int64_t> ids, const Keys& keys = {}, Decode decode = Decode::all) const;
  // The first dimension of `ids` gives the batch's rows, and the others lead each entry's shape.
  Batch get_in_shape(const GivenIds& ids, const Keys& keys = {}, Decode decode = Decode::all) const;
  std::vector<float> priorities(std::span<const int64_t> ids) const;
  std::vector<float> priorities() const;  // of the live rows, oldest first

  // Without episodes, the others throw SchemaError and say what to pass.
  bool has_episodes() const;
  std::vector<Episode> episodes() const;  // by id
  // These three need no memory for each episode. take_episodes() gives the first few of those whose
  // ids are in `ids`, or the last few in reverse order, and takes their ids out of `ids`.
  EpisodeRange iter_episodes(bool reverse = false) const;
  int64_t episode_count() const;
  std::vector<Episode> take_episodes(IdRange& ids, bool from_the_end) const;
  // An episode's live rows, in order. The second needs no list of episodes either.
  std::vector<int64_t> episode_ids(int64_t id) const;
  std::vector<int64_t> episode_ids(const Episode& episode) const;
  Batch episode(int64_t id, const Keys& keys = {}) const;
  // The rows that are `offsets` steps from `ids` in the same episodes. The two shapes broadcast.
  Shifted shift(const GivenIds& ids, const GivenIds& offsets) const;
  Located locate(std::span<const int64_t> ids) const;  // each row's episode and step

  // Zero-copy: later writes to these slots show through, and edits stay private to the view.
  Batch view(const Slice& positions, const Keys& keys = {}) const;  // not across the ring's end
  std::vector<Batch> segments(const Keys& keys = {}) const;         // all rows, oldest first

  // False on timeout.
  bool wait(const WaitOptions& options) const;

  IdRange ids() const;
  int64_t size() const { return ids().size(); }
  int64_t write_count() const { return ids().stop; }
  // Changes when any handle's update ends or is rolled back. It starts from a random number.
  int64_t update_count() const;
  std::optional<int64_t> capacity() const;
  int64_t generation() const;
  std::shared_ptr<const Schema> schema() const;  // null until the first write
  std::vector<Usage> usage() const;
  const Path& path() const;  // absolute
  bool writable() const;
  bool closed() const;

  Attrs attrs() const;
  // Durable on return. No value removes the attribute.
  void set_attr(const std::string& name, const std::optional<std::string>& json);

  // Makes every handle's writes so far safe from power loss.
  void flush();
  // Flushes and detaches, after calls on other threads have ended. Closing again does nothing.
  void close();

  // Drops all rows. Ids go on counting.
  void clear(bool schema = false);
  // These four, and clear(true), need the only handle, and a kill leaves the old store or the new
  // one. Resizing rewrites the store, and shrinking keeps the newest rows.
  void resize(std::optional<int64_t> capacity);
  // These copy no other key's bytes. `example` holds one row of the new keys, which every existing
  // row gets. The other two also take a subtree.
  void add_keys(Fields example);
  void drop_key(const Key& key);
  void rename_key(const Key& old_key, const Key& new_key);

  // Copies one point in time to a store of its own, oldest first and with the same ids. Writers
  // wait rather than overtake it, unless this handle is read-only: then it reports lapped rows.
  RowReport snapshot(const Path& destination, const CopyOptions& options = {}) const;
  VerifyReport verify(const Progress& progress = {}) const;
  // Set if opening had to check the rows, after a power loss or in a copy of a store in use.
  std::optional<RowReport> recovery() const;
  // What the user should hear about and has not yet, such as edits by other tools.
  std::vector<std::string> take_warnings() const;

 private:
  friend class Consumer;
  friend class Onlooker;
  friend class Params;
  friend class Queue;
  friend class Sampler;
  friend class Subset;
  explicit Store(std::shared_ptr<Handle> handle);
  std::shared_ptr<Handle> handle_;
};

// Like Store::verify, but also for a store too damaged to open.
VerifyReport verify(const Path& path, const Progress& progress = {});

// Copies the whole rows of a damaged store to a new one, with new ids. The original is unchanged.
RowReport recover(const Path& path, const Path& destination, const CopyOptions& options = {});

}  // namespace tdstore::core
