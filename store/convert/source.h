// Any data that tdstore can read, as a flat list of keys whose items come a few at a time. The
// conversions and the command line are written against this, and know no format.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "store/describe.h"
#include "store/tree/entries.h"
#include "tdstore/convert.h"
#include "tdstore/core/store.h"

namespace tdstore::convert {

using core::Bytes;
using core::for_each_entry;
using core::Node;

// One key. Its items are what its first dimension counts; a scalar is one item.
struct Leaf {
  enum class Form : uint8_t {
    dense,
    ragged,  // each element of `shape` is a piece: a tensor of its own shape
    values,  // each item is JSON
    opaque,  // cannot be read; `why` says why
  };

  // What the file holds in place of a dense key's uint8 images.
  enum class Origin : uint8_t { plain, jpeg, video };

  int64_t items() const { return shape.empty() ? 1 : shape[0]; }
  std::span<const int64_t> item_shape() const {
    return std::span(shape).subspan(shape.empty() ? 0 : 1);
  }
  int64_t pieces_in_item() const;
  // For messages: "ragged", "float32".
  std::string type_name() const;

  Key key;
  Form form = Form::dense;
  DType dtype = DType::uint8;
  Shape shape{};
  int64_t rank = 0;     // of a ragged key's pieces
  bool by_row = false;  // item i belongs to row i of the source
  bool in_stack = false;
  std::string why{};
  Origin origin = Origin::plain;
};

// Some items of one key.
struct Items {
  std::span<const int64_t> piece_shape(const Leaf& leaf, int64_t piece) const {
    return std::span(sizes).subspan(piece * leaf.rank, leaf.rank);
  }

  int64_t count = 0;
  Bytes data{};  // tensors, back to back; perhaps misaligned
  int64_t bytes = 0;
  std::vector<int64_t> sizes{};       // of ragged pieces: one shape after another
  std::vector<std::string> values{};  // JSON
  bool has_bytes = false;             // which JSON lacks, so each is {"bytes": "<in hexadecimal>"}
  // In place of pixels, `data` has a JPEG file for each item, as a bytes value of a core::Field.
  bool is_jpeg = false;
};

using Positions = std::span<const int64_t>;

// Chosen rows, as positions: `count` from `start`, `step` apart, unless `list` has them.
struct RowList {
  static RowList of(std::vector<int64_t> positions);
  static RowList of(const Slice& slice, int64_t rows);
  int64_t operator[](int64_t i) const { return list.empty() ? start + i * step : list[i]; }
  // Up to `most` of them, from the `first`.
  std::vector<int64_t> chunk(int64_t first, int64_t most) const;
  // Those from `first` up to `stop`, as a list.
  RowList within(int64_t first, int64_t stop) const;

  int64_t start = 0;
  int64_t count = 0;
  int64_t step = 1;
  std::vector<int64_t> list{};
};

// The episodes that a format itself lists, with a group, a file or an entry for each.
struct EpisodeList {
  std::vector<int64_t> starts{};
  bool are_files = false;
};

struct SourceOptions {
  Keys keys{};
  Keys exclude{};
  // Finds rows where the layout has none: in loose arrays (see loose_arrays.h), and in lazy stacks
  // whose members have the same keys.
  bool wants_rows = false;
  // In a store that is being written, positions move along with the window. Otherwise they stand
  // for the rows that were there at opening, and reading an evicted one throws EvictedError.
  bool follows_writers = false;
  // Loose arrays keep their shapes, and so have rows only if they agree in their first dimension.
  bool keeps_shapes = false;
  bool marks_filled = true;  // see store_source.h
};

// Not thread-safe.
class Source {
 public:
  // Changes nothing. A key that is not there is a MissingKeyError that suggests another. Of a
  // subset, this opens the whole store.
  static std::unique_ptr<Source> open(const DataSource& data, const SourceOptions& options = {});
  virtual ~Source() = default;

  // The chosen keys. Every shape counts the rows that are there, whatever the capacity.
  const core::Description& description() const { return description_; }
  const Node& layout() const { return description_.root; }
  const std::vector<Leaf>& leaves() const { return leaves_; }  // in the layout's order
  bool has_rows() const { return !layout().shape.empty(); }
  int64_t rows() const { return has_rows() ? layout().shape[0] : 0; }

  // One Items for each leaf; those that are not by row, or are skipped, stay empty.
  std::vector<Items> read(Positions rows);
  // One leaf alone, which need not be by row.
  Items read_leaf(size_t leaf, Positions items);
  // One Items for each of `chosen`. In a store that is being written, they are of the same moment.
  virtual std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions items) = 0;
  void skip(size_t leaf, bool is_skipped = true) { skipped_[leaf] = is_skipped; }
  // From now on, a leaf whose origin is JPEG comes undecoded.
  virtual void keep_jpeg(size_t /*leaf*/) {}

  using RowVisitor = std::function<void(Positions rows, const std::vector<Items>& items)>;
  struct ScanOptions {
    Progress progress{};
    bool skips_evicted = false;
    RowVisitor observer{};  // also sees every chunk of rows
  };
  using LeafVisitor = std::function<void(size_t leaf, Positions positions, const Items& items)>;
  // Reads one row, then chunks that grow to a few megabytes, and yields to Ctrl-C. Returns how many
  // rows it read.
  int64_t scan_rows(const RowList& rows, const RowVisitor& visit, const ScanOptions& options);
  // The same, of only the leaves for which `wants` is true.
  void scan_some(const std::function<bool(size_t leaf)>& wants, const RowList& rows,
                 const RowVisitor& visit, const ScanOptions& options);
  // The same rows, and then the whole of every other leaf.
  int64_t scan_leaves(const RowList& rows, const LeafVisitor& visit, const ScanOptions& options);
  void scan_leaf(size_t leaf, const LeafVisitor& visit);

  // Above zero if each row is one step of that many environments, as with TorchRL's ndim=2.
  virtual int64_t environments() const { return 0; }
  // Whether the file gave its tensors no batch size.
  virtual bool has_loose_arrays() const { return false; }
  virtual EpisodeList listed_episodes() const { return {}; }
  // The id of the row at position 0. Above zero, earlier rows have been lost.
  virtual int64_t first_id() const { return 0; }
  // The position of the oldest row that writers have not evicted since.
  virtual int64_t first_live_position() const { return 0; }
  // Null unless the rows are read through the engine.
  virtual const core::Store* store() const { return nullptr; }
  virtual Attrs attrs() const { return {}; }
  // Raw priorities: one for each row, or for each environment of each row. Empty if it has none.
  virtual std::vector<double> priorities(Positions /*rows*/) { return {}; }
  // The largest that it has seen, which new rows get.
  virtual double max_priority() const { return 1; }

 protected:
  explicit Source(core::Description description);

 private:
  bool is_read_by_row(size_t leaf) const { return leaves_[leaf].by_row && !skipped_[leaf]; }

  core::Description description_;
  std::vector<Leaf> leaves_;
  std::vector<bool> skipped_;
};

// Like core::describe, for every format.
core::Description describe(const Path& path);

// A handle whose snapshot writers cannot overtake: a writable one, if there are writers to hold
// back and it may be had. Otherwise the store is left untouched.
core::Store open_for_snapshot(const Path& path, std::vector<std::string>& warnings);

// What a Leaf would say of `node`, but for its place among the rows.
Leaf leaf_of(const Key& key, const Node& node);

// The keys that have a value for each row, as the engine would describe them. Where a row has
// several environments, it describes one.
core::Schema schema_of(const Source& source);

// Gives everything that has `root`'s rows another number of them.
void set_rows(Node& root, int64_t rows);

// Throws SchemaError for a key that cannot go into `target`.
[[noreturn]] void refuse_key(const Key& key, std::string_view target, std::string_view why);
// Refuses every key that has neither an item for each row nor one value for all of them.
void require_rows(const Source& source, std::string_view target);

}  // namespace tdstore::convert
