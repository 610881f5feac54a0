// Choosing the rows of any source by conditions, which the engine tests.
#pragma once

#include "store/convert/source.h"

namespace tdstore::convert {

// Those of `rows` that meet every condition, in the same order. `source` was opened on `data`, and
// need not have the tested keys. Throws what core::Conditions does.
RowList rows_where(const DataSource& data, const Source& source, const RowList& rows,
                   std::span<const Condition> where, const Source::ScanOptions& options);

// Those of `rows` that are not hidden, in the same order.
RowList visible_rows(const Source& source, const RowList& rows);

// Those of `rows` that have each late key among `keys`, in the same order.
RowList filled_rows(const Source& source, const RowList& rows, const Keys& keys);

// Throws the EmptyError for conditions that no row meets. `sources` names what was searched.
[[noreturn]] void refuse_no_match(std::string_view sources, std::span<const Condition> where);

// Whether the first of `names` that the data has is a key of text, to judge by its first value.
bool holds_text(const Path& path, const Keys& names);

// The rows that an import or an export takes from `data`. It opens the source, and then keeps the
// rows of the subset, if there is one, that `slice` chooses, that are not hidden and that meet
// `where`.
struct ChosenRows {
  ChosenRows(const DataSource& data, const SourceOptions& options, const Slice& slice,
             std::span<const Condition> where, const Source::ScanOptions& scan);

  // Whether an update since then may have made a chosen row fail the conditions.
  bool may_be_stale() const { return watched_ && watched_->update_count() != updates_; }

  std::unique_ptr<Source> source;
  RowList rows;
  bool has_gaps = false;  // a subset, conditions or hiding may have left out any row

 private:
  void watch(core::Store store);

  std::optional<core::Store> watched_;
  int64_t updates_ = 0;
};

// `where`, and the conditions on rows that the subset has, if `data` is one.
std::vector<Condition> conditions_of(const DataSource& data, std::span<const Condition> where);

// Whether conditions or a subset choose the rows, so that any of them may be missing.
bool is_filtered(const DataSource& data, std::span<const Condition> where);

}  // namespace tdstore::convert
