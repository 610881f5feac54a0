// Appends the rows of a source that is not a store, through the same calls that any writer makes.
// Rows that must stay apart get streams of their own, so the store needs no key that the source
// lacks.
#pragma once

#include "store/convert/runs.h"
#include "store/schema/key_edits.h"

namespace tdstore::convert {

inline constexpr std::string_view kStoreTarget = "a store";

// One for each import, since it numbers the streams.
class RowWriter {
 public:
  struct Job {
    Source& source;
    const std::optional<core::EditedSchema>& renamed;  // made from schema_of(source)
    Progress progress;
  };

  explicit RowWriter(core::Store& store) : store_(store) {}

  // The store's keys say where episodes end. So do `starts`, which need `rows` to have no gap.
  void write_rows(const Job& job, const RowList& rows, std::span<const int64_t> starts);
  // Each run becomes an episode. The rows keep the source's order, or its reverse.
  void write_runs(const Job& job, const Runs& runs, bool is_reversed);

 private:
  void append(const Job& job, Positions rows, const std::vector<Items>& items,
              std::vector<int64_t> streams, bool lacks_start);

  core::Store& store_;
  int64_t first_free_stream_ = 0;
};

}  // namespace tdstore::convert
