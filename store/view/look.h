// What the viewer reads of a store, or of any other source.
#pragma once

#include <map>

#include "store/convert/pictures.h"
#include "store/convert/returns.h"
#include "store/onlooker.h"

namespace tdstore::view {

using convert::Leaf;

// It names rows by their ids, which stay the same while writers go on. Where a row of the source
// has several environments, each environment's step is a row here, as in convert::Episodes.
//
// It reads a store as a core::Onlooker, and the caller follows that protocol. Reads throw
// EvictedError and OutOfRangeError. Not thread-safe.
class Look {
 public:
  explicit Look(Path path);

  bool is_store() const { return onlooker_.has_value(); }
  bool is_in_place() const { return !onlooker_ || onlooker_->is_in_place(); }
  // Catches up with the store's writers. It may add keys, and so change the others' numbers.
  void refresh();

  core::Description describe() const;
  Attrs attrs() const { return source_->attrs(); }
  IdRange ids() const;
  int64_t generation() const { return onlooker_ ? onlooker_->store().generation() : 0; }
  int64_t environments() const { return std::max<int64_t>(source_->environments(), 1); }
  const std::vector<Leaf>& keys() const { return keys_; }
  std::map<Key, Usage> usage() const;  // it may lack a key that is not dense
  std::vector<int64_t> hidden_among(IdRange ids) const;
  std::optional<std::vector<int64_t>> take_changed_ids();  // see core::Onlooker

  // Outside a store, the first of these calls takes a pass over the end flags.
  bool has_episodes();
  std::vector<Episode> episodes(IdRange ids);
  convert::Returns returns();
  std::vector<int64_t> rows_of(const Episode& episode);
  int64_t episode_of(int64_t row);

  // The first `width` elements of each row of a dense key. A late key has zeros where it is not
  // filled, and `is_filled` says where.
  struct Numbers {
    std::vector<double> values;
    std::vector<uint8_t> is_filled;
  };
  Numbers numbers(size_t key, std::span<const int64_t> rows, int64_t width);
  // These two give nothing for a late key that is not filled. The text of a value is JSON.
  std::optional<std::string> text(size_t key, int64_t row, int64_t most_elements);
  std::optional<std::vector<convert::Rgb>> frames(size_t key, int64_t row);

  // Reads what `stats` counts among `items`: the rows that are live, filled and not hidden, or the
  // items of a key that is not by row. `id_of` gives the id of an item that item_holding() names.
  using Visitor = std::function<void(const convert::Items& items,
                                     const std::function<int64_t(int64_t)>& id_of)>;
  void scan(size_t key, IdRange items, const Visitor& visit);

 private:
  void take_source(std::unique_ptr<convert::Source> source);
  convert::RowList positions_of(std::span<const int64_t> rows) const;
  void scan_rows(size_t key, const convert::RowList& positions,
                 const convert::Source::RowVisitor& visit, bool skips_evicted);
  std::optional<convert::Items> read_row(size_t key, int64_t row);

  Path path_;
  std::optional<core::Onlooker> onlooker_;
  std::unique_ptr<convert::Source> source_;
  std::vector<Leaf> keys_;  // the source's leaves, without the dimension of the environments
  std::optional<convert::Episodes> episodes_;
  std::vector<Episode> listed_;  // all of them, unless it is a store
  std::map<Key, convert::Brightness> brightness_;
};

}  // namespace tdstore::view
