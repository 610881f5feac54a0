// The options and results of stores and saves. This header needs no LibTorch.
//
// Every struct here and in the other headers may gain members, whose defaults change nothing. So
// name the ones that you set, as in {.capacity = 1000}, and do not unpack one into variables.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/dtype.h"
#include "tdstore/key.h"

namespace tdstore {

using Path = std::filesystem::path;
using Seconds = std::chrono::duration<double>;

struct SaveOptions {
  // Without it a save is still atomic under a kill, but not after a power loss.
  bool sync = true;
};

struct LoadOptions {
  Keys keys{};
  // Python's mode="r+": edits reach the files. By default they stay in this process.
  bool write_through = false;
};

enum class Mode : uint8_t {
  read,        // "r": also opens stock directories and TorchRL checkpoints in place
  read_write,  // "r+"
  append,      // "a": open or create
  create,      // "x": fails if the store exists
  replace,     // "w": needs every other handle closed
};

// A key, and the one that holds its next step: by default the same key under "next".
struct Dedup {
  bool operator==(const Dedup&) const = default;

  Key key;
  std::optional<Key> next{};
};

inline constexpr int kDefaultJpegQuality = 90;

// Keys that are not stored as plain columns. Each may name a subtree, and holds for a key's dedup
// partner too. These keys have no views or updates. Only `jpeg` is lossy. Text, bytes and JSON
// values need no declaration.
struct Encodings {
  bool operator==(const Encodings&) const = default;

  Keys ragged{};               // tensors whose sizes differ from row to row
  std::vector<Dedup> dedup{};  // equal bytes in nearby rows are stored once
  // Likewise, for this many frames along a row's first dimension.
  std::map<Key, int64_t> frame_stack{};
  Keys compress{};  // with zstd, each frame or row by itself
  // Lossy, at this quality from 1 to 100. It names single keys, of uint8 images or stacks of them,
  // with one or three channels. A write may give a frame as the bytes of a JPEG file.
  std::map<Key, int> jpeg{};
};

// Keeps actors and learners in step. The balance is `samples_per_insert` times the rows appended,
// less the rows sampled. An append waits while the balance is more than `error_buffer` above
// `samples_per_insert * min_size`, and a sampler waits while it is that far below, or while the
// store has fewer than `min_size` rows.
struct RateLimit {
  bool operator==(const RateLimit&) const = default;

  double samples_per_insert = 1;
  int64_t min_size = 1;
  double error_buffer = 0;
};

struct StoreOptions {
  // These are saved with a new store. Reopening needs none, and refuses any that contradict
  // the store.
  std::optional<int64_t> capacity{};  // rows in the ring; none grows without bound
  std::map<Key, DType> dtypes{};      // column types, where the first write's would be wrong
  Keys exclude{};                     // dropped from every write
  // A row in which any of these is neither zero nor NaN ends its episode. The default is "done", or
  // else "terminated" and "truncated", under "next" or else at the root. An empty list means none.
  std::optional<Keys> end_keys{};
  // A stream's rows with equal values here are one episode, even when interleaved with others. The
  // default is {"collector", "traj_ids"} if there is one. An empty key means none.
  std::optional<Key> episode_key{};
  Encodings encodings{};

  // How long to wait for another process to create the store.
  Seconds timeout{0};
  // How long a write waits for another writer before LockTimeout.
  Seconds lock_timeout{30};
  // A kill loses nothing. A power loss takes the rows since the last flush, which a background
  // thread starts this often. None leaves flushing to flush() and close().
  std::optional<Seconds> flush_interval = Seconds(5);
  // Makes this handle's samples reproducible. Forked children draw afresh.
  std::optional<uint64_t> seed{};

  // Keys for cached values that are rewritten all the time. Their updates wait for no sync. They
  // are whole after a kill, but zeros after a power loss. A store gets them only when it is
  // created.
  Keys scratch{};
  // The store gets these names of consumers, unless it has them. See tdstore/consumer.h.
  std::vector<std::string> consumers{};
  std::optional<RateLimit> rate_limit{};
  // How long an append waits for a consumer or the rate limit before FullError. None waits for
  // good.
  std::optional<Seconds> write_timeout{};
};

// Each list is empty, has one value for all rows, or has one for each.
struct WriteOptions {
  // A stream's rows are consecutive steps. Each handle has its own, and the default is 0.
  std::vector<int64_t> stream{};
  // Finite and not negative. The default is the largest that the store has seen, at first 1.
  std::vector<double> priority{};
  std::optional<Seconds> timeout{};  // in place of StoreOptions::write_timeout
};

struct EpisodeOptions {
  std::vector<double> priority{};  // as in WriteOptions
  bool complete = true;            // false if steps are missing
};

struct SampleOptions {
  Keys keys{};
  // Where the batch holds its row ids. None leaves them out.
  std::optional<std::string> index_key = "index";
  std::optional<Seconds> timeout{};  // for a rate limit, after which it throws EmptyError
};

// What to wait for. Both conditions must hold.
struct WaitOptions {
  int64_t min_len = 0;
  int64_t write_count = 0;
  std::optional<Seconds> timeout{};
};

// Positions, as in a Python slice: negative ones count from the newest row, and ends are clamped.
struct Slice {
  std::optional<int64_t> start{};
  std::optional<int64_t> stop{};
  int64_t step = 1;
};

// The row ids [start, stop).
struct IdRange {
  int64_t size() const { return stop - start; }
  bool operator==(const IdRange&) const = default;

  int64_t start = 0;
  int64_t stop = 0;
};

enum class EndedBy : uint8_t {
  flag,    // an end key is set in its last row
  call,    // add_episode(), end_episode() or allocate()
  writer,  // its handle closed or died first, so the recording was cut short
};

namespace detail {
constexpr const char* ended_by_name(EndedBy cause) {
  return cause == EndedBy::flag ? "flag" : cause == EndedBy::call ? "call" : "writer";
}
}  // namespace detail

// An episode that has live rows.
struct Episode {
  // The last two members are left out, so that an episode equals one that is written without them.
  bool operator==(const Episode& other) const {
    return id == other.id && length == other.length && complete == other.complete &&
           ended == other.ended && first_step == other.first_step && first_id == other.first_id &&
           last_id == other.last_id;
  }

  int64_t id = 0;         // that of its first row
  int64_t length = 0;     // in live rows
  bool complete = false;  // ended, and not partly evicted
  // By an end key, add_episode() or end_episode(), or because its handle closed or died.
  bool ended = false;
  int64_t first_step = 0;  // of the oldest live row
  int64_t first_id = 0;    // the oldest and newest live rows
  int64_t last_id = 0;
  std::optional<EndedBy> ended_by{};  // none while it is open
  int64_t hidden_rows = 0;            // how many of its live rows are hidden
};

// The rows to hide or to show: those in `ids`, and the rows that the `episodes` have now.
struct HideOptions {
  std::vector<int64_t> ids{};
  std::vector<int64_t> episodes{};
};

struct LateKeyOptions {
  Keys ragged{};  // as in Encodings
};

// How far one name of consumers has got. Each row since the name began is done, held or waiting.
struct ConsumerStatus {
  std::string name;
  bool may_skip = false;
  int64_t members = 0;   // that are alive
  int64_t done = 0;      // acknowledged, hidden or skipped
  int64_t held = 0;      // taken by a member, and not yet acknowledged
  int64_t waiting = 0;   // not yet taken
  int64_t skipped = 0;   // those of the done rows that no member was given
  int64_t position = 0;  // the id of the oldest row that is not done
  Keys waits_for{};      // the late keys for whose fill a member last had to wait, if it still must
};

// The live rows of one key. A piece that rows share counts once.
struct Usage {
  Key key;
  int64_t stored_bytes = 0;
  int64_t logical_bytes = 0;
  bool is_estimate = false;  // from a sample of a large store's rows
};

// Called between the pieces of a long job, on the calling thread. It may throw to cancel the job.
using Progress = std::function<void(int64_t rows_done, int64_t rows_total)>;

struct CopyOptions {
  // Atomically replaces a store that is at the destination and not in use.
  bool overwrite = false;
  Progress progress{};
};

struct ExtendFromOptions {
  // From the source's names to this store's. Each may name a subtree, and all apply at once, so two
  // keys can swap their names.
  std::map<Key, Key> rename{};
  Keys keys{};  // those of the source to take, by the source's names
  Progress progress{};
};

// What a snapshot or a recovery kept and what it could not.
struct RowReport {
  int64_t rows = 0;
  std::vector<IdRange> dropped;
  int64_t lost_fills = 0;  // of late keys, in rows that were kept. Those rows can be filled again
};

struct Problem {
  std::string message;
  std::optional<Key> key{};  // none when a file of the store itself is at fault
  IdRange ids{};
};

struct VerifyReport {
  bool ok() const { return problems.empty(); }

  int64_t rows_checked = 0;
  int64_t rows_unflushed = 0;  // these have no checksum yet
  std::vector<Problem> problems;
};

// Attribute names and their values, each as JSON text.
using Attrs = std::map<std::string, std::string>;

// The most threads, the caller's included, that share one large copy. The default is the number of
// usable cores, up to 8. Thread-safe.
void set_num_threads(int count);
int get_num_threads();

}  // namespace tdstore
